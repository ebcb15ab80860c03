# Both torch adapters are part of the core addon. They need no torch header or library.
target_sources(core_addon PRIVATE ${torch_sources})

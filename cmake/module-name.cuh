// Included ahead of every .cu file. nvcc names a file's private symbols after its first external
// definition, or after its own process id when there is none, which would make builds differ.
void NK_MODULE_NAME() {}

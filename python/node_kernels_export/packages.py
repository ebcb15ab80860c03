"""Finds the installed packages whose code is compiled into the kernels, and their licences."""

from importlib import metadata


def licence_of(distribution):
    fields = distribution.metadata
    classifiers = [each for each in fields.get_all("Classifier", []) if each.startswith("License ::")]
    names = [fields.get("License-Expression"), *(each.rpartition(" :: ")[2] for each in classifiers)]
    # The oldest of the three fields may hold the licence's whole text.
    return next(filter(None, [*names, fields.get("License", "").strip().partition("\n")[0]]), None)


def licence_texts(distribution):
    files = [each for each in distribution.files or [] if each.parts[0].endswith(".dist-info")]
    paths = [each.locate() for each in files if each.name.upper().startswith(("LICEN", "COPYING", "NOTICE"))]
    return [path.read_text("utf-8", "replace") for path in paths]


def describe_packages(modules):
    """One entry for each distribution of these top-level modules. A module that has none gets only a name."""
    owners = metadata.packages_distributions() if modules else {}
    found = [metadata.distribution(name) for name in sorted({name for each in modules for name in owners.get(each, [])})]
    return [
        *(
            {"name": each.name, "version": each.version, "licence": licence_of(each), "texts": licence_texts(each)}
            for each in found
        ),
        *({"name": each, "texts": []} for each in sorted(modules) if each not in owners),
    ]

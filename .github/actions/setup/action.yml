name: Set up
description: Puts Node and micromamba on PATH and installs the npm packages. The scripts fetch the rest.
runs:
  using: composite
  steps:
    - uses: actions/setup-node@49933ea5288caeca8642d1e84afbd3f7d6820020 # v4.4.0
      with:
        node-version: "20.20"
    # GitHub's x64 images come with conda. A self-hosted runner needs micromamba installed.
    - if: runner.environment == 'github-hosted' && runner.arch == 'X64'
      shell: bash
      run: |
        "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/micromamba" --override-channels --channel conda-forge micromamba
        echo "$RUNNER_TEMP/micromamba/bin" >> "$GITHUB_PATH"
    - shell: bash
      run: node scripts/setup.js

name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    uses: ./.github/workflows/build.yml
    secrets:
      STAGING_HUB_TOKEN: ${{ secrets.STAGING_HUB_TOKEN }}

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          name: package
          path: build
      - name: Check that the tag names the package's version
        run: test "v$(tar -xOf build/node-kernels.tgz package/package.json | jq -r .version)" = "$GITHUB_REF_NAME"
      - run: gh release create "$GITHUB_REF_NAME" build/node-kernels.tgz --repo "$GITHUB_REPOSITORY" --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}

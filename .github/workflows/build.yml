name: Build

on:
  workflow_call:
    secrets:
      STAGING_HUB_TOKEN:
        required: false
  workflow_dispatch:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  matrix:
    runs-on: ubuntu-24.04
    outputs:
      platforms: ${{ steps.matrix.outputs.platforms }}
      cuda: ${{ steps.matrix.outputs.cuda }}
      sm: ${{ steps.matrix.outputs.sm }}
      flavours: ${{ steps.matrix.outputs.flavours }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - id: matrix
        run: npm run --silent matrix >> "$GITHUB_OUTPUT"

  host:
    needs: matrix
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        platform: ${{ fromJSON(needs.matrix.outputs.platforms) }}
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: npm run prebuild:reproduce -- --platform "$PLATFORM" --only host
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: prebuilds-${{ matrix.platform }}-host
          path: prebuilds
          if-no-files-found: error

  kernels:
    needs: matrix
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        cuda: ${{ fromJSON(needs.matrix.outputs.cuda) }}
        sm: ${{ fromJSON(needs.matrix.outputs.sm) }}
    env:
      CUDA: ${{ matrix.cuda }}
      SM: ${{ matrix.sm }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: npm run prebuild:reproduce -- --only gpu --cuda "$CUDA" --sm "$SM"
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: prebuilds-cuda${{ matrix.cuda }}-${{ matrix.sm }}
          path: prebuilds
          if-no-files-found: error

  package:
    needs: [host, kernels]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          pattern: prebuilds-*
          path: prebuilds
          merge-multiple: true
      - run: npm run package
      - run: .ci/install-wine
      - run: npm run package:check -- --complete
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: package
          path: build/node-kernels.tgz
          if-no-files-found: error

  git-url:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: ./.github/actions/setup
      - run: npm run package:check-git

  arm64:
    needs: package
    runs-on: ubuntu-24.04-arm
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          name: package
          path: build
      - run: npm run package:check -- --complete --no-wine

  windows:
    needs: package
    runs-on: windows-2025
    defaults:
      run:
        shell: bash
        working-directory: test/fixtures/consumer
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-node@49933ea5288caeca8642d1e84afbd3f7d6820020 # v4.4.0
        with:
          node-version: "20.20"
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          name: package
          path: test/fixtures/consumer
      - run: echo {} > package.json && npm install --ignore-scripts ./node-kernels.tgz
      - run: node add-one.mjs && node add-one.cjs && npx node-kernels --version
      - run: node features.mjs HuggingFaceTB/SmolLM2-135M-Instruct

  gpu:
    needs: [matrix, package]
    runs-on: [self-hosted, linux, x64, gpu]
    strategy:
      fail-fast: false
      matrix:
        flavour: ${{ fromJSON(needs.matrix.outputs.flavours) }}
    env:
      NODE_KERNELS_REQUIRE_GPU: "1"
      NODE_KERNELS_FLAVOUR: ${{ matrix.flavour }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          name: package
          path: build
      - run: npm run package:check -- --complete --no-wine
      - run: npm run test:package

  smaller-gpus:
    runs-on: [self-hosted, linux, x64, gpu]
    env:
      NODE_KERNELS_REQUIRE_GPU: "1"
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: npm run test:smaller-gpus

  staging-hub:
    needs: package
    runs-on: [self-hosted, linux, x64, gpu]
    environment: staging
    env:
      NODE_KERNELS_REQUIRE_GPU: "1"
      NODE_KERNELS_STAGING_REPO: ${{ vars.STAGING_HUB_OWNER }}/end-to-end-${{ github.run_id }}-${{ github.run_attempt }}
      HF_ENDPOINT: ${{ vars.STAGING_HUB_ENDPOINT }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          name: package
          path: build
      - name: Refuse to fall back to the real Hub
        run: test -n "$HF_ENDPOINT"
      - id: test
        run: npm run test:package -- end-to-end
        env:
          HF_TOKEN: ${{ secrets.STAGING_HUB_TOKEN }}
      - name: Delete what the test uploaded
        if: always() && steps.test.outcome != 'skipped'
        run: |
          for type in kernel model; do
            node dist/cli/main.js delete "$NODE_KERNELS_STAGING_REPO" --repo-type "$type" --yes --json > result.json ||
              jq --exit-status '.error.code == "NOT_FOUND"' result.json || failed=1
          done
          exit "${failed:-0}"
        env:
          HF_TOKEN: ${{ secrets.STAGING_HUB_TOKEN }}

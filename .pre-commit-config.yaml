# The hook runs CI's own lint session, so the checks and their pinned versions cannot drift apart.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        language: python
        additional_dependencies: ["nox[uv]"]
        entry: nox --session lint --reuse-venv=yes
        pass_filenames: false
        types_or: [python, pyi, toml, markdown]

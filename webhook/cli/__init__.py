"""The `closeknit` command: flags in, tables out.

Start at `main.py`. Each subcommand has a module of its name, which imports slow libraries only when the command runs.
"""

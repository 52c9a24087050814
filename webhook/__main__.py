"""`python -m webhook` is the `closeknit` command."""

from webhook.cli.main import main

main()

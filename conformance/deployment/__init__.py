"""What is installed and run in a laboratory: deploy/, backups, and the licences of it all."""

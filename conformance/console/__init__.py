"""The console, by HTTP and in a browser. docs/console.md is what these hold it to."""

"""Sets up other people's platforms on this machine's CPU, and runs the suite on each."""

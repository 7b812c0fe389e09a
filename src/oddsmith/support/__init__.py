"""What every layer needs: errors, threads, progress, memory, workers and terminal text."""

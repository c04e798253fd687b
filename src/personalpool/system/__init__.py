"""What any program needs of Linux: processes, clocks, deadlines, users and atomic files."""

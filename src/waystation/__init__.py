"""An edge gateway that loses nothing and tells the truth about time."""

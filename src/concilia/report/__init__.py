"""Results for people: held-out studies, and their form as text, plots and a page."""

"""Results for people: their wording, and their form as text, plots and a page."""

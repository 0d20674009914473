"""Work on stored threads outside a run: listing, questions, retention, import and export."""

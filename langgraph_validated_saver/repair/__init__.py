"""The ways out of a refusal: redo what changed, or keep it."""

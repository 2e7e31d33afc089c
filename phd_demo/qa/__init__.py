"""Visual QA: crops, stage previews, comparisons and the user study."""

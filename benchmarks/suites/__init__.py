"""A suite has `trials(options)`, which lists what to run, and `report(results)`, its Markdown."""

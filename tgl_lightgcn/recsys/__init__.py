"""The recommender, which is built on the plugin: from a log in your own ids to served lists."""

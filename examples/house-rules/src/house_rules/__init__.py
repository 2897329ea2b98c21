"""Plugins for dlconform. Every process of a run imports these, so they import no framework."""

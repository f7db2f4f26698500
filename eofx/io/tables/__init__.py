"""Series as text: index files and tables of sites in, PCs out.

A file is read in four steps: `rows` splits its lines into cells, `structure` finds the table among
titles and notes, `layouts` gives each column its times, and `values` turns cells into numbers.
Every cell keeps its line, so that an error can name it. For a table of sites, `site_layouts`
gives each value its site, `site_times` its time, and `positions` each site its place.

pandas would guess the order of day and month, has no model calendars, and forgets the lines.
"""

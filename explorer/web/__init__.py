"""What the view and the monitor share to get their code and data into a browser, live or as one offline file."""

"""What a forecast run has to say."""

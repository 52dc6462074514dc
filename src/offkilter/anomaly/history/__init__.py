"""One customer's past: its series, its incidents and verdicts, and which days each fit may learn from."""

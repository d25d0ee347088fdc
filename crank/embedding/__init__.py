"""What a trio program that embeds Crank holds: sessions, jobs, and protocols of its own."""

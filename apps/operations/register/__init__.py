"""The recurring tasks that keep isolation true after go-live, and who answers for each."""

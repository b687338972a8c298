//! Work on several threads at once.

/// Runs `work` on each item, a thread for each, and returns the answers in order.
pub fn in_parallel<Item: Send, Answer: Send>(
    items: impl IntoIterator<Item = Item>,
    work: impl Fn(Item) -> Answer + Sync,
) -> Vec<Answer> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> =
            items.into_iter().map(|item| scope.spawn(move || work(item))).collect();
        let joined = threads.into_iter().map(|thread| thread.join());
        joined
            .map(|answer| answer.unwrap_or_else(|cause| std::panic::resume_unwind(cause)))
            .collect()
    })
}

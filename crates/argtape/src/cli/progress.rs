//! Long work: a bar on standard error, and Ctrl-C.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::signals;
use crate::Progress;

/// Does `work`, with a bar on a terminal if it takes long. Ctrl-C cancels it.
pub(super) fn with_progress<T>(label: &'static str, work: impl FnOnce(&Progress) -> T) -> T {
    let progress = &Progress::default();
    // Nothing is ever sent: the bar ends when `running` is dropped.
    let (running, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let _running = running;
        if io::stderr().is_terminal() {
            scope.spawn(move || draw_bar(label, progress, &finished));
        }
        signals::cancelling(progress, || work(progress))
    })
}

fn draw_bar(label: &'static str, progress: &Progress, finished: &mpsc::Receiver<()>) {
    let running =
        |millis| finished.recv_timeout(Duration::from_millis(millis)) == Err(RecvTimeoutError::Timeout);
    if !running(300) {
        return;
    }
    let style = ProgressStyle::with_template("{msg} [{bar:40}] {percent}% {elapsed}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    let bar = ProgressBar::new(1).with_style(style).with_message(label);
    loop {
        let (done, total) = progress.position();
        bar.set_length(total.max(1));
        bar.set_position(done);
        if !running(100) {
            return bar.finish_and_clear();
        }
    }
}

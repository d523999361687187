//! Lets a watcher take up a saved config or todo file at once. Polls notice the same changes
//! later, so a system that cannot watch files loses only time.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use notify::event::{EventKind, ModifyKind};
use notify::{RecursiveMode, Watcher};
use tokio::sync::mpsc;

use crate::tree::Tree;
use crate::{Context, dispatcher, router};

/// An editor's save is several events.
const SETTLING_TIME: Duration = Duration::from_millis(150);

fn backlog_files(context: &Context) -> BTreeSet<PathBuf> {
    let sources = context.config.sources.iter();
    let sources = sources.filter_map(|source| context.source(&source.name).ok());
    // A user's bundle might write its file on every listing, which would never let the watcher rest.
    let shipped =
        sources.filter(|it| matches!(it.bundle().origin, crew_acquisition::Origin::Shipped));
    shipped
        .flat_map(|source| source.writable_paths().to_vec())
        .collect()
}

pub(crate) async fn follow_files(tree: Arc<Tree>) {
    loop {
        let context = tree.context();
        let backlogs = backlog_files(&context);
        let mut files = backlogs.clone();
        files.extend([context.config.file.clone(), context.paths.secrets_file()]);
        let (sender, mut changed) = mpsc::unbounded_channel();
        let wanted = files.clone();
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            let Ok(event) = event else { return };
            if !matches!(
                event.kind,
                EventKind::Access(_) | EventKind::Modify(ModifyKind::Metadata(_))
            ) {
                for path in event.paths.into_iter().filter(|path| wanted.contains(path)) {
                    let _ = sender.send(path);
                }
            }
        });
        let Ok(mut watcher) = watcher else { return };
        // The directories, because editors replace a file rather than write to it.
        for directory in files
            .iter()
            .filter_map(|file| file.parent())
            .collect::<BTreeSet<_>>()
        {
            let _ = watcher.watch(directory, RecursiveMode::NonRecursive);
        }
        while Arc::ptr_eq(&context, &tree.context()) {
            let Some(first) = changed.recv().await else {
                return;
            };
            tokio::time::sleep(SETTLING_TIME).await;
            let rest = std::iter::from_fn(|| changed.try_recv().ok());
            let paths: BTreeSet<_> = rest.chain([first]).collect();
            router::reload(&tree);
            if !paths.is_disjoint(&backlogs) {
                tree.dispatcher().nudge(dispatcher::Message::Refill);
            }
        }
    }
}

//! Builds the tree: makes each kind of actor's supervisor, and gives each actor its handles.

use std::os::unix::net::UnixListener;
use std::sync::Arc;

use crew_context::{Board, Context};
use jiff::Timestamp;
use tokio::sync::watch;

use super::file_watch::FileWatch;
use crate::control::{self, Control, Router};
use crate::dispatcher::{self, DispatcherActor};
use crate::fleet::message::Fleet;
use crate::fleet::{self, FleetActor};
use crate::landing::message::Landings;
use crate::landing::{self, LandingActor};
use crate::notifier::Notifier;
use crate::observer::{self, Observer};
use crate::presenter::{PresenterActor, Presenters};
use crate::published::{Published, Settings};
use crate::reconciler::{self, Reconciler};
use crate::run::message::Runs;
use crate::run::{self, RunActor};
use crate::settings::SettingsActor;
use crate::source::{SourceActor, Sources};
use crate::supervision::{Family, Handle, Supervision};

/// Actors start when they are first needed, so a temporary host starts only a few.
pub(super) async fn start(
    tree: &Supervision,
    context: Context,
    error: Option<crew_config::Error>,
    listener: UnixListener,
) -> anyhow::Result<Handle<control::Message>> {
    let (context, error) = (Arc::new(context), error.map(|it| it.to_string()));
    let (board_sender, board) = watch::channel(Arc::new(Board::load(&context.store)?));
    let (settings_sender, settings) = watch::channel(Settings { context, error });
    let published = Published { settings, board };

    let runs = Runs(Family::new(tree, "run", |slug| format!("run:{slug}")).await?);
    let sources = Sources(Family::new(tree, "acquisition", |it| format!("source:{it}")).await?);
    let presenters =
        Presenters(Family::new(tree, "session", |it| format!("presenter:{it}")).await?);
    let landings = Landings(Family::new(tree, "run", |repo| format!("landing:{repo}")).await?);
    let control = only(tree, "shell", |()| "control".into()).await?;
    let dispatcher = only(tree, "dispatch", |()| "dispatcher".into()).await?;
    let fleet = Fleet(only(tree, "dispatch", |()| "fleet".into()).await?);
    let reconciler = only(tree, "dispatch", |()| "reconciler".into()).await?;
    let settings = only(tree, "dispatch", |()| "settings".into()).await?;
    let file_watch = only(tree, "dispatch", |()| "file-watch".into()).await?;
    let notifier = only(tree, "run", |()| "notifier".into()).await?;
    let observer = only(tree, "run", |()| "observer".into()).await?;

    let peers = run::Peers {
        fleet: fleet.clone(),
        dispatcher: dispatcher.clone(),
        sources: sources.clone(),
        presenters: presenters.clone(),
        notifier: notifier.clone(),
        published: published.clone(),
    };
    runs.0
        .define(|slug, myself| RunActor::new(slug, myself, peers, board_sender));

    let peers = published.clone();
    sources
        .0
        .define(move |name, myself| SourceActor::new(name, myself, peers.context()));

    let peers = published.clone();
    presenters
        .0
        .define(|address, myself| PresenterActor::new(address, myself, peers));

    let peers = published.clone();
    notifier
        .family
        .define(|(), myself| Notifier::new(myself, peers));

    let peers = sources.clone();
    settings
        .family
        .define(|(), myself| SettingsActor::new(myself, settings_sender, peers));

    let peers = (dispatcher.clone(), settings.clone(), published.clone());
    file_watch
        .family
        .define(|(), myself| FileWatch::new(myself, peers));

    let peers = reconciler::Peers {
        runs: runs.clone(),
        presenters: presenters.clone(),
        published: published.clone(),
    };
    reconciler
        .family
        .define(|(), myself| Reconciler::new(myself, peers));

    let peers = observer::Peers {
        runs: runs.clone(),
        presenters: presenters.clone(),
        notifier: notifier.clone(),
        published: published.clone(),
    };
    observer
        .family
        .define(|(), myself| Observer::new(myself, peers));

    let peers = landing::Peers {
        fleet: fleet.clone(),
        landings: landings.clone(),
        runs: runs.clone(),
        sources: sources.clone(),
        published: published.clone(),
    };
    landings
        .0
        .define(|repo, myself| LandingActor::new(repo, myself, peers));

    let peers = fleet::Peers {
        dispatcher: dispatcher.clone(),
        runs: runs.clone(),
        published: published.clone(),
    };
    (fleet.0.family).define(|(), myself| FleetActor::new(myself, peers));

    let peers = dispatcher::Peers {
        fleet: fleet.clone(),
        landings: landings.clone(),
        runs: runs.clone(),
        sources,
        presenters: presenters.clone(),
        reconciler,
        observer: observer.clone(),
        settings: settings.clone(),
        published: published.clone(),
    };
    dispatcher
        .family
        .define(|(), myself| DispatcherActor::new(myself, peers));

    if tree.is_watcher {
        dispatcher.start();
        file_watch.start();
        observer.start();
        // Its renewals must not wait for the first poll, which may be slow.
        fleet.changed(&published.context());
    }
    let router = Router {
        supervision: tree.clone(),
        started_at: Timestamp::now(),
        dispatcher,
        landings,
        runs,
        presenters,
        settings,
        published,
    };
    let listener = Arc::new(listener.try_into()?);
    control
        .family
        .define(|(), myself| Control::new(myself, router, listener));
    control.start();
    Ok(control)
}

/// For an actor that is the only one of its kind.
async fn only<M: Send + 'static>(
    tree: &Supervision,
    module: &'static str,
    naming: fn(&()) -> String,
) -> anyhow::Result<Handle<M>> {
    Ok(Family::new(tree, module, naming).await?.get(()))
}

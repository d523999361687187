//! What the presenters say, and what follows from it for each run's session.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crew_config::Presenter as PresenterKind;
use crew_control::SessionFiles;
use crew_run::{RunRecord, Slug};
use crew_session::{
    Activity, PresenterAddress, PresenterError, ProbedSession, Probes, SESSION_PREFIX,
};

use crate::Context;

#[derive(Default)]
pub struct Sessions {
    /// Where new sessions go, and where those of records that name no presenter are looked for.
    pub current: Option<Result<PresenterAddress, PresenterError>>,
    pub probed: BTreeMap<PresenterAddress, Result<Vec<ProbedSession>, PresenterError>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SessionLiveness {
    pub listed: bool,
    pub live: bool,
    /// The presenter no longer has it, but its host is still there.
    pub ending: bool,
    pub attached: bool,
}

impl SessionLiveness {
    pub fn of(name: &str, files: &SessionFiles, sessions: &[ProbedSession]) -> Self {
        let session = sessions.iter().find(|session| session.name == name);
        let is_shown = session.is_some_and(|session| session.alive);
        let live = files.is_live(is_shown);
        Self {
            listed: session.is_some(),
            live,
            ending: live && !is_shown,
            attached: session.is_some_and(|session| session.attached),
        }
    }

    /// Whether there is anything to close.
    pub fn exists(self) -> bool {
        self.listed || self.live
    }

    /// Why crew may not close a finished run's session, or remove its workspace, by itself.
    pub fn in_use(self, context: &Context, record: &RunRecord) -> Option<&'static str> {
        if context.session_files(&record.slug).has_shell() {
            Some("a `crew shell` is open in it")
        } else if !self.live {
            None
        } else if self.attached {
            Some("somebody is attached to its session")
        } else {
            (context.activity_of(record) == Activity::Working)
                .then_some("its agent is still working")
        }
    }
}

impl Sessions {
    /// The presenters that hold these runs' sessions, and the current one.
    pub fn addresses<'a>(
        &self,
        records: impl IntoIterator<Item = &'a RunRecord>,
    ) -> BTreeSet<PresenterAddress> {
        let recorded = records.into_iter().filter_map(RunRecord::presenter);
        recorded
            .chain(self.current.clone().and_then(Result::ok))
            .collect()
    }

    /// For a process with no tree. Each presenter is asked once, however many runs it holds.
    pub fn probe<'a>(
        context: &Context,
        records: impl IntoIterator<Item = &'a RunRecord>,
        probes: &Probes,
    ) -> Self {
        let environment = &context.environment;
        let address = |kind: PresenterKind| crew_session::presenter_address(kind, environment);
        let current = Some(match context.config.presenter {
            Some(kind) => Ok(address(kind)),
            None => probes.detect(environment),
        });
        let probed = BTreeMap::new();
        let mut sessions = Self { current, probed };
        let mut addresses = sessions.addresses(records);
        if let Some(Err(_)) = sessions.current {
            // With none usable, the first that is installed gets to say what is wrong with it.
            let is_installed = |it: &PresenterAddress| {
                !matches!(
                    probes.of(it, environment),
                    Err(PresenterError::NotInstalled { .. })
                )
            };
            addresses.extend(
                crew_session::DETECTED
                    .map(address)
                    .into_iter()
                    .find(is_installed),
            );
        }
        let probe = |address: PresenterAddress| (address.clone(), probes.of(&address, environment));
        sessions.probed = addresses.into_iter().map(probe).collect();
        sessions
    }

    pub fn address_of(&self, record: &RunRecord) -> Option<PresenterAddress> {
        record.presenter().or_else(|| self.current.clone()?.ok())
    }

    /// `None` when its presenter did not answer.
    pub fn liveness(&self, context: &Context, record: &RunRecord) -> Option<SessionLiveness> {
        let sessions = self.probed.get(&self.address_of(record)?)?.as_ref().ok()?;
        let files = context.session_files(&record.slug);
        Some(SessionLiveness::of(&record.session_name, &files, sessions))
    }

    /// Why no session can be opened.
    pub fn trouble(&self) -> Option<&PresenterError> {
        match self.current.as_ref()? {
            Ok(address) => self.probed.get(address)?.as_ref().err(),
            Err(error) => Some(error),
        }
    }

    /// The live sessions that no record accounts for, each with its presenter.
    pub fn strays<'a>(
        &self,
        context: &Context,
        records: impl IntoIterator<Item = &'a RunRecord>,
    ) -> Vec<(Slug, &PresenterAddress)> {
        let claimed: HashSet<_> = records.into_iter().map(|run| &run.session_name).collect();
        let mut strays = Vec::new();
        for (address, sessions) in &self.probed {
            let live = sessions.iter().flatten().filter(|session| session.alive);
            let unclaimed = live.filter(|session| !claimed.contains(&session.name));
            let slugs = unclaimed.filter_map(|session| session.name.strip_prefix(SESSION_PREFIX));
            strays.extend(slugs.map(|slug| (Slug(slug.to_owned()), address)));
        }
        strays.retain(|(slug, _)| !context.store.has_record(slug));
        strays
    }
}

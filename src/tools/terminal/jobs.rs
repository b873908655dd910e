//! Commands that go on after their call. They live in memory, and end with the server.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::session::Session;
use crate::tools::Caller;

const MAX_FOR_ONE_AUDIENCE: usize = 4;
/// For the last output of one that was ended to be fetched.
const KEPT_AFTERWARDS: Duration = Duration::from_secs(3600);

type Sessions = BTreeMap<u32, Arc<Session>>;

pub struct Jobs {
    /// For commands that a call waits for. A job gives its slot back, so that jobs starve nobody.
    pub(super) slots: Semaphore,
    capacity: usize,
    sessions: Arc<Mutex<Sessions>>,
    /// Those in the foreground too.
    all: Mutex<Vec<Weak<Session>>>,
}

impl Jobs {
    pub fn new(capacity: usize) -> Self {
        Self {
            slots: Semaphore::new(capacity),
            capacity,
            sessions: Arc::default(),
            all: Mutex::default(),
        }
    }

    /// Ends the jobs of these callers, and returns whether any was running.
    pub fn end(&self, is_meant: impl Fn(&Caller) -> bool) -> bool {
        let meant: Vec<_> =
            self.sessions.lock().extract_if(.., |_, session| is_meant(&session.caller)).collect();
        meant.iter().for_each(|(_, session)| session.stop.cancel());
        meant.iter().any(|(_, session)| !session.has_ended())
    }

    pub(super) fn track(&self, session: &Arc<Session>) {
        let mut all = self.all.lock();
        all.retain(|earlier| earlier.strong_count() > 0);
        all.push(Arc::downgrade(session));
    }

    /// A command that has just been stopped takes a moment to end, and to record its changes.
    pub(in crate::tools) async fn await_stopped(&self) {
        let stopped: Vec<_> = self
            .all
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|session| session.stop.is_cancelled())
            .collect();
        for session in stopped {
            session.end("ended".into()).await;
        }
    }

    /// Of the audience's own, one that has ended makes way, or else the oldest that was left waiting.
    pub(super) fn make_room(&self, caller: &Caller) -> Result<()> {
        let mut sessions = self.sessions.lock();
        let is_full =
            sessions.values().filter(|session| !session.has_ended()).count() >= self.capacity;
        if !is_full && of_audience(&sessions, caller).count() < MAX_FOR_ONE_AUDIENCE {
            return Ok(());
        }
        let spare = of_audience(&sessions, caller).filter(|(_, session)| {
            if session.has_ended() { !is_full } else { !session.is_background }
        });
        let spare = spare.min_by_key(|(_, session)| (!session.has_ended(), session.started));
        let (&id, session) = spare.with_context(|| {
            format!("Too many commands are running. {}", listing(&sessions, caller))
        })?;
        session.stop.cancel();
        sessions.remove(&id);
        Ok(())
    }

    pub(super) fn adopt(&self, session: &Arc<Session>, lifetime: Duration) -> Result<u32> {
        self.make_room(&session.caller)?;
        // Unlike a count, it does not name another command after a restart.
        let mut id = 100_000 + getrandom::u32().map_err(anyhow::Error::msg)? % 800_000;
        while self.sessions.lock().contains_key(&id) {
            id += 1;
        }
        self.sessions.lock().insert(id, session.clone());
        let (session, sessions) = (Arc::downgrade(session), self.sessions.clone());
        tokio::spawn(async move {
            tokio::time::sleep(lifetime).await;
            session
                .upgrade()?
                .end(format!("timed out after {} s, and was ended", lifetime.as_secs_f64()))
                .await;
            tokio::time::sleep(KEPT_AFTERWARDS).await;
            session.upgrade().and_then(|_| sessions.lock().remove(&id))
        });
        Ok(id)
    }

    pub(super) fn find(&self, caller: &Caller, id: &str) -> Result<(u32, Arc<Session>)> {
        let sessions = self.sessions.lock();
        let found = of_audience(&sessions, caller).find(|(known, _)| id.parse() == Ok(**known));
        let found = found.map(|(id, session)| (*id, session.clone()));
        found.with_context(|| {
            format!(
                "No such session: it has ended, or the server has restarted. {}",
                listing(&sessions, caller)
            )
        })
    }

    pub(super) fn forget(&self, id: u32) {
        self.sessions.lock().remove(&id);
    }
}

fn of_audience<'a>(
    sessions: &'a Sessions,
    caller: &Caller,
) -> impl Iterator<Item = (&'a u32, &'a Arc<Session>)> {
    sessions.iter().filter(|(_, session)| session.belongs_to(caller))
}

fn listing(sessions: &Sessions, caller: &Caller) -> String {
    let lines: String = of_audience(sessions, caller)
        .map(|(id, session)| format!("\n{id}: {}", session.title))
        .collect();
    format!("This chat has:{}", if lines.is_empty() { " none." } else { &lines })
}

//! Commands that go on after their call. They live in memory, and end with the server.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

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
}

impl Jobs {
    pub fn new(capacity: usize) -> Self {
        Self { slots: Semaphore::new(capacity), capacity, sessions: Arc::default() }
    }

    /// Ends the jobs of these callers, and returns how many were running.
    pub fn end(&self, is_meant: impl Fn(&Caller) -> bool) -> usize {
        let mut sessions = self.sessions.lock();
        let meant = sessions.extract_if(.., |_, session| is_meant(&session.caller));
        meant
            .filter(|(_, session)| !session.has_ended())
            .map(|(_, session)| session.stop.cancel())
            .count()
    }

    /// One that has ended makes way, or else one of the audience's that was left waiting for input.
    pub(super) fn make_room(&self, caller: &Caller) -> Result<()> {
        let mut sessions = self.sessions.lock();
        let is_crowded = of_audience(&sessions, caller).count() >= MAX_FOR_ONE_AUDIENCE;
        if is_crowded || sessions.len() >= self.capacity {
            let ended = sessions.iter().find(|(_, session)| {
                session.has_ended() && (!is_crowded || session.belongs_to(caller))
            });
            let spare = ended
                .or_else(|| {
                    of_audience(&sessions, caller).find(|(_, session)| !session.is_background)
                })
                .map(|(id, _)| *id);
            let spare = spare.with_context(|| {
                format!("Too many commands are running. {}", listing(&sessions, caller))
            })?;
            sessions.remove(&spare).inspect(|session| session.stop.cancel());
        }
        Ok(())
    }

    pub(super) fn adopt(&self, session: &Arc<Session>, lifetime: Duration) -> Result<u32> {
        self.make_room(&session.caller)?;
        // Unlike a count, it does not name another command after a restart.
        let id = 100_000 + getrandom::u32().map_err(anyhow::Error::msg)? % 900_000;
        self.sessions.lock().insert(id, session.clone()).inspect(|earlier| earlier.stop.cancel());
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

//! Who may do what. Only platform ids count, and an empty list means nobody.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use parlor_channel::{Sender, UserId, constant_time_eq};
use serde::{Deserialize, Serialize};

use super::place::Place;
use crate::{config::Policy, level::Level, store::Record};

const CODE_LIFETIME: SignedDuration = SignedDuration::from_hours(1);
const MAX_PENDING: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Stranger,
    Member(Level),
    Owner,
}

impl Standing {
    pub fn level(self) -> Level {
        match self {
            Self::Stranger => Level::None,
            Self::Member(level) => level,
            Self::Owner => Level::All,
        }
    }
}

/// Those who came in by pairing, on one channel. The config names the others.
#[derive(Default, Serialize, Deserialize)]
pub struct People {
    pub owners: Vec<UserId>,
    /// As set by owners, by id in lower case. `None` shuts a person out, whatever else lets them in.
    pub levels: BTreeMap<String, Option<Level>>,
    pending: Vec<Pending>,
}

impl Record for People {
    const KIND: &str = "people";
}

#[derive(Serialize, Deserialize)]
struct Pending {
    person: Sender,
    code: String,
    expires_at: Timestamp,
}

impl People {
    pub fn has_owner(&self, policy: &Policy) -> bool {
        !self.owners.is_empty() || !policy.owners.is_empty()
    }

    pub fn standing(&self, policy: &Policy, sender: &Sender, place: &Place) -> Standing {
        let id = &sender.id;
        // An anonymous admin has the group's own id, which may well be in `allow`.
        if !sender.anonymous {
            if policy.owners.contains(id.as_str()) || self.owners.contains(id) {
                return Standing::Owner;
            }
            if let Some(level) = self.levels.get(&id.as_str().to_lowercase()) {
                return level.map_or(Standing::Stranger, Standing::Member);
            }
            if policy.allow.contains(id.as_str()) {
                return Standing::Member(Level::All);
            }
        }
        place.admission(policy).map_or(Standing::Stranger, Standing::Member)
    }

    /// The person's pairing code: the one they have, or else `fresh`. None when too many wait.
    pub fn request(&mut self, person: Sender, fresh: String, now: Timestamp) -> Option<String> {
        self.pending.retain(|pending| now < pending.expires_at);
        if let Some(pending) = self.pending.iter().find(|pending| pending.person.id == person.id) {
            return Some(pending.code.clone());
        }
        (self.pending.len() < MAX_PENDING).then(|| {
            self.pending.push(Pending {
                person,
                code: fresh.clone(),
                expires_at: now + CODE_LIFETIME,
            });
            fresh
        })
    }

    /// Who waits to be let in, each with their code.
    pub fn waiting(&self, now: Timestamp) -> impl Iterator<Item = (&Sender, &str)> {
        let waiting = self.pending.iter().filter(move |pending| now < pending.expires_at);
        waiting.map(|pending| (&pending.person, pending.code.as_str()))
    }

    pub fn is_pending(&self, code: &str, now: Timestamp) -> bool {
        self.position(code, now).is_some()
    }

    /// Lets in the person who holds the code, and uses it up.
    pub fn approve(&mut self, code: &str, now: Timestamp) -> Option<Sender> {
        let Pending { person, .. } = self.pending.remove(self.position(code, now)?);
        self.levels.insert(person.id.as_str().to_lowercase(), Some(Level::All));
        Some(person)
    }

    fn position(&self, code: &str, now: Timestamp) -> Option<usize> {
        self.pending
            .iter()
            .position(|pending| now < pending.expires_at && constant_time_eq(&pending.code, code))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_few_last_an_hour_and_work_once() {
        let (mut people, start) = (People::default(), Timestamp::UNIX_EPOCH);
        let mut request = |number: usize, now| {
            people.request(Sender::person(UserId::new(number), None), format!("CODE{number}"), now)
        };
        assert!((0..MAX_PENDING).all(|number| request(number, start).is_some()));
        assert_eq!(request(99, start), None);

        let later = start + CODE_LIFETIME;
        assert_eq!(request(99, later).as_deref(), Some("CODE99"));
        assert_eq!(people.approve("CODE0", later), None);
        assert_eq!(people.approve("CODE99", later + CODE_LIFETIME), None);
        assert_eq!(people.approve("CODE99", later).unwrap().id, UserId::new(99));
        assert_eq!(people.approve("CODE99", later), None);
    }
}

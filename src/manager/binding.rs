//! Which messages share a history (a session), and which share files (an audience).

use parlor_channel::{ChatKind, UserId};

use super::place::Place;
use crate::config::Binding;

pub fn session(binding: Binding, place: &Place, sender: &UserId) -> String {
    let channel = &place.channel;
    match binding {
        Binding::Chat => format!("{channel}:chat:{}", place.name()),
        Binding::ChatUser => format!("{channel}:chat:{}:user:{sender}", place.name()),
        Binding::User => format!("{channel}:user:{sender}"),
    }
}

/// One person's direct chat, one group with all its topics, or one `user` session.
pub fn audience(binding: Binding, place: &Place, sender: &UserId) -> String {
    let channel = &place.channel;
    match (binding, place.kind) {
        (Binding::User, _) => session(binding, place, sender),
        (_, ChatKind::Direct) => format!("{channel}:direct:{sender}"),
        (_, ChatKind::Group) => format!("{channel}:group:{}", place.id),
    }
}

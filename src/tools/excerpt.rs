use std::collections::VecDeque;

use parlor_channel::redact;

/// Kept beyond a cut until secrets have been masked, since half of one would not be recognised.
pub const MARGIN: usize = 256;

/// The start and the end of a stream of any length, in bounded memory and with secrets masked.
pub struct Excerpt {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: usize,
}

impl Excerpt {
    pub fn new(max_bytes: usize) -> Self {
        Self { half: max_bytes / 2, head: Vec::new(), tail: VecDeque::new(), total: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let room = self.half + MARGIN;
        let (to_head, rest) = bytes.split_at(bytes.len().min(room - self.head.len()));
        let to_tail = &rest[rest.len().saturating_sub(room)..];
        self.head.extend(to_head);
        self.tail.drain(..(self.tail.len() + to_tail.len()).saturating_sub(room));
        self.tail.extend(to_tail);
        self.total += bytes.len();
    }

    /// How many bytes have been pushed.
    pub fn total(&self) -> usize {
        self.total
    }

    /// `rest` says where what is left out can be found.
    pub fn into_text(mut self, rest: &str) -> String {
        let masked = |bytes: &[u8]| redact(String::from_utf8_lossy(bytes).into_owned());
        if self.total == self.head.len() + self.tail.len() {
            self.head.extend(self.tail);
            return masked(&self.head);
        }
        let (head, tail) = (masked(&self.head), masked(self.tail.make_contiguous()));
        let head = &head[..head.floor_char_boundary(head.len().saturating_sub(MARGIN))];
        let tail = &tail[tail.ceil_char_boundary(MARGIN)..];
        format!("{head}\n[… {} bytes left out{rest} …]\n{tail}", self.total - 2 * self.half)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt(text: &str, chunk_size: usize) -> String {
        let mut excerpt = Excerpt::new(16);
        text.as_bytes().chunks(chunk_size).for_each(|chunk| excerpt.push(chunk));
        excerpt.into_text("")
    }

    #[test]
    fn keeps_whole_characters_from_both_ends_however_they_arrive() {
        for chunk_size in [1, 5, 10_000] {
            let text = format!("你好世界{}🦀🦀🦀!", " ".repeat(991));
            assert_eq!(excerpt(&text, chunk_size), "你好\n[… 1000 bytes left out …]\n🦀!");
        }
    }

    #[test]
    fn a_secret_across_a_cut_is_masked() {
        let secret = parlor_channel::Secret::new("zzzzzzzzzzzz");
        let text = [secret.expose(), &" ".repeat(1000), secret.expose()].concat();
        assert!(!excerpt(&text, 100).contains('z'));
    }
}

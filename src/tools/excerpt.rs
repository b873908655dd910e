use std::collections::VecDeque;

/// The start and the end of a stream of any length, in bounded memory.
pub struct Excerpt {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted: usize,
}

impl Excerpt {
    pub fn new(max_bytes: usize) -> Self {
        Self { half: max_bytes / 2, head: Vec::new(), tail: VecDeque::new(), omitted: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (to_head, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend(to_head);
        let (skipped, to_tail) = rest.split_at(rest.len().saturating_sub(self.half));
        let displaced = (self.tail.len() + to_tail.len()).saturating_sub(self.half);
        self.tail.drain(..displaced);
        self.tail.extend(to_tail);
        self.omitted += skipped.len() + displaced;
    }

    pub fn into_text(mut self) -> String {
        if self.omitted == 0 {
            self.head.extend(self.tail);
            return String::from_utf8_lossy(&self.head).into_owned();
        }
        // Either cut may have gone through a character.
        let head = String::from_utf8_lossy(&self.head);
        let tail = String::from_utf8_lossy(self.tail.make_contiguous());
        let (head, tail) = (head.trim_end_matches('\u{fffd}'), tail.trim_start_matches('\u{fffd}'));
        format!("{head}\n[… {} bytes left out …]\n{tail}", self.omitted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_whole_characters_from_both_ends_however_they_arrive() {
        for chunk_size in [1, 5, 100] {
            let mut excerpt = Excerpt::new(16);
            "你好世界, and then 🦀🦀🦀!"
                .as_bytes()
                .chunks(chunk_size)
                .for_each(|chunk| excerpt.push(chunk));
            assert_eq!(excerpt.into_text(), "你好\n[… 20 bytes left out …]\n🦀!");
        }
    }
}

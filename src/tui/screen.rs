//! Paints the console: only the cells that differ from the last frame, in one write.

use std::io::{self, Write};

use crossterm::terminal::{BeginSynchronizedUpdate, Clear, ClearType, EndSynchronizedUpdate};
use crossterm::{cursor, queue};
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::app::App;

/// Larger windows are left blank beyond this many cells each way.
const LARGEST: u16 = 2000;

/// ratatui's own `Terminal` asks the terminal questions and prints when it is dropped, which
/// hangs or panics once the terminal has gone.
#[derive(Default)]
pub struct Screen {
    shown: Buffer,
    next: Buffer,
    caret: Option<Position>,
}

impl Screen {
    /// The next frame is painted whole.
    pub fn forget(&mut self) {
        self.shown = Buffer::default();
    }

    pub fn paint(&mut self, app: &mut App, (width, height): (u16, u16), out: &mut impl Write) -> io::Result<()> {
        let area = Rect::new(0, 0, width.min(LARGEST), height.min(LARGEST));
        let mut bytes = Vec::new();
        queue!(bytes, BeginSynchronizedUpdate, cursor::Hide)?;
        let resized = self.shown.area != area;
        if resized {
            self.shown = Buffer::empty(area);
            queue!(bytes, Clear(ClearType::All))?;
        }
        self.next.resize(area);
        let caret = app.draw(&mut self.next);
        let changes = self.shown.diff(&self.next);
        if changes.is_empty() && caret == self.caret && !resized {
            return Ok(());
        }
        CrosstermBackend::new(&mut bytes).draw(changes.into_iter())?;
        if let Some(caret) = caret {
            queue!(bytes, cursor::MoveTo(caret.x, caret.y), cursor::Show)?;
        }
        queue!(bytes, EndSynchronizedUpdate)?;
        std::mem::swap(&mut self.shown, &mut self.next);
        self.caret = caret;
        out.write_all(&bytes).and_then(|()| out.flush())
    }
}

//! The terminal: taking it over, keys, and giving it back.

use std::io;
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::draw;
use super::sheet::{Order, Table};
use crate::failure::{Failure, Outcome};

const KEYS: &str = "q quit   tab next table   ↑↓ scroll   s sort   space pause";
const PAGE: usize = 10;

pub(super) struct Screen {
    terminal: DefaultTerminal,
    title: String,
    tables: Vec<Table>,
    /// The last warning, or what to try while nothing has been heard.
    remark: String,
    focus: usize,
    offset: usize,
    order: Order,
    is_paused: bool,
}

impl Screen {
    pub(super) fn open(title: String) -> io::Result<Self> {
        let mut screen = Self {
            terminal: ratatui::try_init()?,
            title,
            tables: Vec::new(),
            remark: String::new(),
            focus: 0,
            offset: 0,
            order: Order::ByRate,
            is_paused: false,
        };
        screen.draw()?;
        Ok(screen)
    }

    pub(super) fn show(&mut self, tables: Vec<Table>, remark: String) -> io::Result<()> {
        if !self.is_paused {
            self.tables = tables;
            self.remark = remark;
        }
        self.draw()
    }

    /// Acts on the keys that have been pressed, and on a change of size.
    pub(super) fn take_keys(&mut self) -> Outcome {
        while event::poll(Duration::ZERO)? {
            if let Event::Key(key) = event::read()? {
                match key.code {
                    KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                        return Err(Failure::Stopped);
                    }
                    KeyCode::Char('q') | KeyCode::Esc => return Err(Failure::Stopped),
                    KeyCode::Tab => {
                        self.focus += 1;
                        self.offset = 0;
                    }
                    KeyCode::Down | KeyCode::Char('j') => self.offset += 1,
                    KeyCode::Up | KeyCode::Char('k') => self.offset = self.offset.saturating_sub(1),
                    KeyCode::PageDown => self.offset += PAGE,
                    KeyCode::PageUp => self.offset = self.offset.saturating_sub(PAGE),
                    KeyCode::Char('s') => {
                        self.order = match self.order {
                            Order::ByRate => Order::ByName,
                            Order::ByName => Order::ByRate,
                        };
                    }
                    KeyCode::Char(' ') => self.is_paused = !self.is_paused,
                    _ => {}
                }
            }
            self.draw()?;
        }
        Ok(())
    }

    fn draw(&mut self) -> io::Result<()> {
        for table in &mut self.tables {
            table.sort(self.order);
        }
        let tables = draw::shown(&self.tables);
        self.focus %= tables.len().max(1);
        let order = if self.order == Order::ByRate { "by rate" } else { "by name" };
        let state = if self.is_paused { "paused" } else { order };
        let drawn = self.terminal.draw(|frame| {
            let [line, all] = [Constraint::Length(1), Constraint::Fill(1)];
            let [head, body, remark, keys] =
                Layout::vertical([line, all, line, line]).areas(frame.area());
            let fit = |text: &str| Line::from(draw::fit(text, head.width.into()));
            frame.render_widget(fit(&format!("{} · {state}", self.title)).bold(), head);
            draw::tables(&tables, Some((self.focus, &mut self.offset)), body, frame.buffer_mut());
            frame.render_widget(fit(&self.remark).yellow(), remark);
            frame.render_widget(KEYS.dim(), keys);
        });
        drawn.map(drop)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
    }
}

//! `fanwire bench report`.

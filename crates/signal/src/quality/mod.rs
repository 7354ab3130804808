//! Scores processed frames against the true charge.
//!
//! [`compare`] takes two files as they come, and finds their views, tags and common ticks.
//! [`score_files`] takes two that match sample for sample, and [`score`] two images.

mod balance;
mod comparison;
mod figures;
mod grid;
mod in_order;
mod reader;
mod rebin;
mod view_choice;

#[doc(hidden)]
pub use comparison::{Request, Scores, compare};
pub use figures::{Figures, score};
pub use in_order::{Input, score_files};
#[doc(hidden)]
pub use reader::ChargeFile;

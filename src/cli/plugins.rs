//! `--plugin`: nodes that are not built in. Only the Python package can load any.

use std::sync::OnceLock;

use anyhow::{Result, bail};
use wcflow_core::Registry;
use wcflow_run::Session;

/// Which plugins to load.
pub struct Plugins<'a> {
    /// The values of `--plugin`.
    pub named: &'a [String],
    /// Whether to add those of all installed packages.
    pub installed: bool,
}

type Loader = Box<dyn Fn(Plugins) -> Result<Option<Registry>> + Send + Sync>;

static LOADER: OnceLock<Loader> = OnceLock::new();

/// Gives the command a way to load plugins. `loader` gives every type, or nothing if they add none.
pub fn set_plugin_loader(
    loader: impl Fn(Plugins) -> Result<Option<Registry>> + Send + Sync + 'static,
) {
    LOADER.get_or_init(|| Box::new(loader));
}

/// A session that has the plugins' types too.
pub(super) fn load<'s>(session: &'s Session, plugins: Plugins) -> Result<&'s Session> {
    let Some(loader) = LOADER.get() else {
        if let Some(file) = plugins.named.iter().find(|name| name.ends_with(".py")) {
            bail!(
                "--plugin {file:?} needs the command of the Python package, since this one has no \
                 Python: install it with `pip install .` in wcflow's source folder"
            );
        }
        return Ok(session);
    };
    if plugins.named.is_empty() && !plugins.installed {
        return Ok(session);
    }
    // Like the first session, it lasts until the process ends.
    let extended = loader(plugins)?.map(|registry| Box::new(session.with_types(registry)));
    Ok(extended.map_or(session, |extended| Box::leak(extended)))
}

//! Device twins that are a host node with another kernel.

/// Declares the device twin of a host node, which is that node with a kernel set in one field.
macro_rules! twin {
    ($name:ident: $host:ty, $($field:ident).+ = $kernel:expr) => {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct $name($host);

        impl Map for $name {
            type In = <$host as Map>::In;
            type Out = <$host as Map>::Out;

            fn open(&mut self, cx: &Context) -> Result<()> {
                self.0.$($field).+ = $kernel;
                self.0.open(cx)
            }

            fn map(&mut self, input: Self::In, cx: &Context) -> Result<Self::Out> {
                self.0.map(input, cx)
            }

            fn finish(&mut self, cx: &Context) -> Result<()> {
                self.0.finish(cx)
            }
        }
    };
}
pub(super) use twin;

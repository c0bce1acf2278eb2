//! Local files, each checked against the allowed locations whenever it is listed or opened.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::{Forbidden, Locations};

#[derive(Debug, Clone)]
pub struct GuardedFiles {
    files: LocalFileSystem,
    locations: Arc<Locations>,
}

fn refused(forbidden: Forbidden) -> Error {
    Error::Generic {
        store: "file",
        source: Box::new(forbidden),
    }
}

impl GuardedFiles {
    pub fn new(locations: Arc<Locations>) -> Self {
        Self {
            files: LocalFileSystem::new(),
            locations,
        }
    }

    fn may_open(&self, location: &Path) -> Result<()> {
        let path = self.files.path_to_filesystem(location)?;
        self.locations.check_path(&path).map_err(refused)
    }

    /// A link that leads out fails the listing: to skip it would be to lose rows in silence.
    fn may_list(&self, location: Option<&Path>) -> Result<()> {
        let path = std::path::Path::new("/").join(location.map_or("", Path::as_ref));
        self.locations.check_bounds(&path).map_err(refused)
    }
}

impl fmt::Display for GuardedFiles {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.files.fmt(formatter)
    }
}

#[async_trait]
impl ObjectStore for GuardedFiles {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.may_open(location)?;
        self.files.get_opts(location, options).await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.may_open(location)?;
        self.files.get_ranges(location, ranges).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        if let Err(refusal) = self.may_list(prefix) {
            return stream::iter([Err(refusal)]).boxed();
        }
        let guard = self.clone();
        let checked = self.files.list(prefix).map(move |file| {
            file.and_then(|file| guard.may_list(Some(&file.location)).map(|()| file))
        });
        checked.boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.may_list(prefix)?;
        let listed = self.files.list_with_delimiter(prefix).await?;
        let files = listed.objects.iter().map(|file| &file.location);
        for location in files.chain(&listed.common_prefixes) {
            self.may_list(Some(location))?;
        }
        Ok(listed)
    }

    async fn put_opts(&self, to: &Path, data: PutPayload, how: PutOptions) -> Result<PutResult> {
        self.may_open(to)?;
        self.files.put_opts(to, data, how).await
    }

    async fn put_multipart_opts(
        &self,
        to: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.may_open(to)?;
        self.files.put_multipart_opts(to, how).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let guard = self.clone();
        let checked =
            locations.map(move |location| location.and_then(|it| guard.may_open(&it).map(|()| it)));
        self.files.delete_stream(checked.boxed())
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.may_open(from)?;
        self.may_open(to)?;
        self.files.copy_opts(from, to, how).await
    }
}

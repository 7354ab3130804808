//! The keys of MintPy 1.6.4's templates, without `mintpy.`.

/// Each group, and the names in it. An empty name is the group's own key.
const GROUPS: &[(&str, &str)] = &[
    ("compute", "maxMemory cluster numWorker config"),
    (
        "load",
        "processor autoPath updateMode compression frequency metaFile baselineDir unwFile corFile \
         connCompFile intFile magFile ionUnwFile ionCorFile ionConnCompFile azOffFile rgOffFile \
         azOffStdFile rgOffStdFile offSnrFile demFile lookupYFile lookupXFile incAngleFile \
         azAngleFile shadowMaskFile waterMaskFile bperpFile",
    ),
    ("subset", "yx lalo"),
    ("multilook", "method ystep xstep"),
    (
        "network",
        "tempBaseMax perpBaseMax connNumMax startDate endDate excludeDate excludeDate12 \
         excludeIfgIndex referenceFile coherenceBased minCoherence areaRatioBased minAreaRatio \
         keepMinSpanTree maskFile aoiYX aoiLALO",
    ),
    ("reference", "yx lalo maskFile coherenceFile minCoherence date"),
    ("unwrapError", "method waterMaskFile connCompMinArea numSample ramp bridgePtsRadius"),
    (
        "networkInversion",
        "weightFunc waterMaskFile minNormVelocity maskDataset maskThreshold minRedundancy \
         minTempCoh minNumPixel shadowMask",
    ),
    ("solidEarthTides", ""),
    ("ionosphericDelay", "method excludeDate excludeDate12"),
    (
        "troposphericDelay",
        "method weatherModel weatherDir polyOrder looks minCorrelation gacosDir operaDir",
    ),
    ("deramp", " maskFile"),
    ("topographicResidual", " polyOrder phaseVelocity stepDate excludeDate pixelwiseGeometry"),
    ("residualRMS", "maskFile deramp cutoff"),
    (
        "timeFunc",
        "startDate endDate excludeDate polynomial periodic stepDate exp log \
         uncertaintyQuantification timeSeriesCovFile bootstrapCount",
    ),
    ("geocode", " SNWE laloStep interpMethod fillValue"),
    ("save", "kmz hdfEos5 hdfEos5.update hdfEos5.subset"),
    ("plot", " dpi maxMemory"),
];

/// Every key, with `mintpy.`.
pub(super) fn all() -> Vec<String> {
    let keys = |&(group, names): &(&'static str, &'static str)| {
        names
            .split(' ')
            .map(move |name| format!("mintpy.{group}.{name}").trim_end_matches('.').into())
    };
    GROUPS.iter().flat_map(keys).collect()
}

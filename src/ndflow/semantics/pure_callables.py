"""The allow-lists of library callables, as space-separated public names by module. `purity` reads them.

A callable that is not listed is opaque. List one only if it reads no clock, generator, frame or setting.
"""

#: Functions and constructors whose result depends on their arguments alone, and which change nothing else.
PURE_FUNCTIONS = {
    "builtins": """
        abs all any ascii bin callable chr classmethod divmod enumerate filter format hash hex id isinstance
        issubclass iter len map max min next oct ord pow property repr reversed round sorted staticmethod sum
        type zip object object.__eq__ object.__ne__ object.__hash__ object.__repr__ object.__str__
        object.__format__ object.__init_subclass__ type.mro type.__instancecheck__ type.__subclasscheck__
        BaseException.__init__ BaseException.__str__ BaseException.add_note BaseException.with_traceback
        Exception.__init__ sentinel
    """,
    "cmath": """
        acos acosh asin asinh atan atanh cos cosh exp isclose isfinite isinf isnan log log10 phase polar rect
        sin sinh sqrt tan tanh
    """,
    "operator": "concat contains countOf iconcat indexOf inv is_none is_not_none length_hint methodcaller",
    "itertools": """
        accumulate batched chain chain.from_iterable combinations combinations_with_replacement compress
        count cycle dropwhile filterfalse groupby islice pairwise permutations product repeat starmap
        takewhile tee zip_longest
    """,
    "functools": """
        cache cached_property cmp_to_key lru_cache partial partialmethod reduce total_ordering update_wrapper
        wraps
    """,
    "collections": "namedtuple",
    "heapq": """
        heapify heappop heappush heappushpop heapreplace merge nlargest nsmallest heapify_max heappop_max
        heappush_max heappushpop_max heapreplace_max
    """,
    "bisect": "bisect_left bisect_right insort_left insort_right",
    "abc": "abstractmethod ABCMeta.__instancecheck__ ABCMeta.__subclasscheck__",
    "typing": "assert_never assert_type cast get_args get_origin",
    "types": "MappingProxyType MethodType SimpleNamespace",
    "statistics": """
        correlation covariance fmean geometric_mean harmonic_mean linear_regression mean median median_grouped
        median_high median_low mode multimode pstdev pvariance quantiles stdev variance NormalDist
        NormalDist.cdf NormalDist.from_samples NormalDist.inv_cdf NormalDist.overlap NormalDist.pdf
        NormalDist.quantiles NormalDist.zscore
    """,
    "string": "capwords Template Template.safe_substitute Template.substitute",
    "re": "compile escape findall finditer fullmatch match prefixmatch search split sub subn",
    "textwrap": "dedent fill indent shorten wrap",
    "copy": "replace",
    "dataclasses": "field fields is_dataclass",
    "json": "dumps loads",
    "struct": "calcsize iter_unpack pack unpack unpack_from",
    "inspect": """
        getfullargspec signature isbuiltin isclass isfunction isgenerator isgeneratorfunction ismethod
        ismodule isroutine Signature.bind Signature.bind_partial BoundArguments.apply_defaults
    """,
    "logging": "getLogger",
    "sys": "exc_info",
    "os": "fspath",
    "os.path": "basename dirname join normpath split splitext",
    "pathlib": "Path PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "numpy": "errstate",
    "numpy.lib.array_utils": "normalize_axis_index normalize_axis_tuple",
    "ml_dtypes": "bfloat16 finfo iinfo",
}

#: Classes of which the constructor and every method are pure. A method may change its own instance.
PURE_CLASSES = {
    "builtins": """
        bool bytearray bytes complex dict float frozendict frozenset int list memoryview range set slice str
        tuple
    """,
    "collections": "ChainMap Counter OrderedDict UserDict UserList UserString defaultdict deque",
    "fractions": "Fraction",
    "datetime": "timedelta",
    "re": "Match Pattern",
    "struct": "Struct",
    "pathlib": "PurePath",
    "numpy": "bytes_ datetime64 dtype finfo generic iinfo ndindex str_ timedelta64",
}

#: Pure callables that have no public name, or whose qualified name differs from it.
PURE_QUALIFIED_NAMES = (
    *("builtins.method", "posix._path_normpath", "nt._path_normpath", "numpy.numeric.normalize_axis_tuple"),
    "builtins.mappingproxy",
    *[f"builtins.mappingproxy.{name}" for name in ("copy", "get", "items", "keys", "values")],
    *[f"collections.namedtuple.<locals>.{name}" for name in ("_asdict", "_make", "_replace")],
    *[f"builtins.dict_{view}.isdisjoint" for view in ("keys", "items")],
    "functools.lru_cache.<locals>.decorating_function",
    "functools.KeyWrapper",
)

#: Given constants alone, these return the same every time: windows, quadrature rules, physical constants.
TABLE_FUNCTIONS = {
    "scipy.constants": "convert_temperature lambda2nu nu2lambda precision unit value",
    "scipy.special": """
        ai_zeros assoc_laguerre bernoulli bi_zeros chebyc chebys chebyt chebyu comb diric euler factorial
        factorial2 factorialk gegenbauer genlaguerre h1vp h2vp hermite hermitenorm ivp jacobi jn_zeros
        jnp_zeros jnyn_zeros jvp kvp laguerre lambertw legendre log_softmax logsumexp multigammaln perm
        polygamma roots_chebyc roots_chebys roots_chebyt roots_chebyu roots_gegenbauer roots_genlaguerre
        roots_hermite roots_hermitenorm roots_jacobi roots_laguerre roots_legendre roots_sh_chebyt
        roots_sh_chebyu roots_sh_jacobi roots_sh_legendre sh_chebyt sh_chebyu sh_jacobi sh_legendre softmax
        spherical_in spherical_jn spherical_kn spherical_yn stirling2 yn_zeros ynp_zeros yvp zeta
    """,
    "scipy.signal": """
        bessel besselap bilinear bilinear_zpk buttap butter buttord cheb1ap cheb1ord cheb2ap cheb2ord cheby1
        cheby2 cont2discrete correlation_lags ellip ellipap ellipord firls firwin firwin2 freqs freqz
        gammatone get_window iircomb iirdesign iirfilter iirnotch iirpeak kaiser_atten kaiser_beta kaiserord
        lfilter_zi max_len_seq remez savgol_coeffs sos2tf sosfilt_zi ss2tf tf2sos tf2ss tf2zpk unit_impulse
        zpk2sos zpk2tf
    """,
    "scipy.signal.windows": """
        barthann bartlett blackman blackmanharris bohman boxcar chebwin cosine dpss exponential flattop
        gaussian general_cosine general_gaussian general_hamming hamming hann kaiser kaiser_bessel_derived
        lanczos nuttall parzen taylor triang tukey
    """,
    "scipy.linalg": """
        block_diag cholesky circulant companion convolution_matrix det dft eig eigh eigvals eigvalsh expm
        fiedler hadamard hankel helmert hilbert inv invhilbert invpascal leslie logm lstsq lu norm null_space
        orth pascal pinv qr solve sqrtm svd toeplitz
    """,
    "scipy.fft": "fftfreq fftshift fhtoffset ifftshift rfftfreq",
    "scipy.integrate": "cumulative_trapezoid lebedev_rule newton_cotes romb simpson trapezoid",
    "numpy.matlib": "eye ones zeros",
    "numpy.testing": """
        assert_ assert_allclose assert_almost_equal assert_approx_equal assert_array_almost_equal
        assert_array_equal assert_array_less assert_equal
    """,
    "numpy.random": "SeedSequence",
    "os": "cpu_count",
}

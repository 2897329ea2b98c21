{# One case of one rule as a C function, as a Jinja template. `scope.py` names each rule's macro.

A refusal is allowed unless the finding is about one, so a check that meets one returns. #}
%% set into = "_legacy" if way_in.endswith("_legacy") else ""
%% set out = "_legacy" if way_out.endswith("_legacy") else ""
%% set borrows = way_in == "dlconform_borrow"
%% set produces = "produce" in way_out
%% set options = case.options

{# Steps. #}
%% macro lend(version=usual_version, flags=0, deleter=true, poisons=false)
    static Loan loan;
    static {{ managed(into) }} lent;
    loan = (Loan){0, {{ "memory, %d" % used if poisons else "NULL, 0" }}};
    lent = ({{ managed(into) }}){.dl_tensor = tensor, .manager_ctx = &loan};
    lent.deleter = {{ "count_release" ~ into if deleter else "NULL" }};
%% if not into
    lent.version.major = {{ version[0] }}, lent.version.minor = {{ version[1] }};
%% endif
%% if (flags or case.read_only) and not into
    lent.flags = 1; /* DLPACK_FLAG_BITMASK_READ_ONLY */
%% endif
%% endmacro

%% macro adopt()
    void *array = adopt{{ into }}(&lent);
%% if kind == "refused"
    expect("is accepted", array != NULL, 1);
%% else
    if (!array) return; /* A refusal is allowed. */
%% endif
%% endmacro

%% macro read_with(call)
    size_t size = size_of(&tensor);
    char *actual = memset(guarded(size), 0xA5, size);
    int refused = {{ call }};
%% endmacro

%% macro export_as(hook)
    {{ managed(hook) }} *exported = {{ hook }}(array);
%% endmacro

%% macro release_as(hook)
    release_export{{ "_legacy" if hook.endswith("_legacy") }}(exported);
%% endmacro

%% macro expect_array()
%% if reader == "dlconform_read"
%% if described
    DLTensor said = describe(array);
    expect_shape(&said, &tensor);
%% endif
{{ read_with("dlconform_read(array, actual)") }}
    if (!refused) expect_values(actual, expected, &tensor);
    unmap(actual, size);
%% elif reader
{{ export_as(reader) }}
    if (exported) expect_tensor(&exported->dl_tensor, expected, &tensor);
{{ release_as(reader) }}
%% else
    (void)expected;
%% endif
%% endmacro

%% macro new_export()
%% if produces
    {{ managed(out) }} *exported = produce{{ out }}(&tensor);
%% else
    void *array = create(&tensor);
    if (!array) return; /* A refusal is allowed. */
{{ export_as(way_out) }}
%% endif
    if (!exported) return; /* A refusal is allowed. */
%% endmacro

%% macro release_source()
%% if not produces
    dlconform_release(array);
%% endif
%% endmacro

%% macro with_churn(count=1)
    mallopt(M_PERTURB, 0xA5); /* Whatever is freed is overwritten. */
    void *others[{{ 2 * count }}];
%% endmacro

%% macro end_churn(count=1)
    for (int i = 0; i < {{ 2 * count }}; i++) if (others[i]) dlconform_release(others[i]);
%% endmacro

{# Imports. #}
%% macro reads(version=usual_version, flags=0, deleter=true, poisons=false)
    char *expected = elements(&tensor);
%% if borrows
{{ read_with("dlconform_borrow(&tensor, actual)") }}
%% if kind == "refused"
    expect("is accepted", !refused, 1);
%% endif
    if (!refused) expect_values(actual, expected, &tensor);
    unmap(actual, size);
%% else
{{ lend(version, flags, deleter, poisons) }}
{{ adopt() }}
{{ expect_array() }}
    dlconform_release(array);
%% endif
    free(expected);
%% if kind == "source-changed"
    for (size_t i = 0; i < {{ used }}; i++) {
        expect("a byte of the lent memory", memory[i], ((const char *)values)[i % sizeof values]);
    }
%% endif
%% endmacro

%% macro reads_large()
%% if tensor.size == 2
{{ reads() }}
%% else
{{ lend() }}
{{ adopt() }}
    DLTensor said = describe(array);
    expect_shape(&said, &tensor);
    dlconform_release(array);
%% endif
%% endmacro

%% macro unknown_dtype()
%% set sent = options["sent as"]
    tensor.dtype = (DLDataType){{ listed(sent) }};
%% if not borrows
{{ lend() }}
{{ adopt() }}
%% endif
%% if not described
{{ read_with("dlconform_borrow(&tensor, actual)" if borrows else "dlconform_read(array, actual)") }}
    size_t written = size;
    while (written && actual[written - 1] == (char)0xA5) written--;
    if (!refused) expect("reads one lane only", written <= size / {{ sent[2] }} && {{ sent[2] }} > 1, 0);
%% else
%% if reader == "dlconform_read"
    DLTensor said = describe(array);
%% else
{{ export_as(reader) }}
    if (!exported) return;
    DLTensor said = exported->dl_tensor;
%% endif
%% if sent[2] > 1
    int same_shape = said.ndim == tensor.ndim && !memcmp(said.shape, shape, sizeof shape);
    if (same_shape) expect("dtype.lanes", said.dtype.lanes, tensor.dtype.lanes);
%% else
    if (memcmp(&said.dtype, &tensor.dtype, sizeof said.dtype)) { /* It may have converted them. */
%% if reader == "dlconform_read"
        char *actual = guarded(size_of(&said));
        if (dlconform_read(array, actual)) return;
%% else
        char *actual = elements(&said);
%% endif
        expect("the same bytes have another dtype", !memcmp(actual, memory, size_of(&said)), 0);
    }
%% endif
%% if reader != "dlconform_read"
{{ release_as(reader) }}
%% endif
%% endif
%% if not borrows
    dlconform_release(array);
%% endif
%% endmacro

%% macro releases_once()
{{ lend() }}
    void *array = adopt{{ into }}(&lent);
    if (array) dlconform_release(array);
    expect("calls of the deleter", loan.releases, 1);
%% endmacro

%% macro releases_on_refusal()
%% if options.oddity == "code"
    tensor.dtype.code = 200;
%% elif options.oddity == "lanes"
    tensor.dtype.bits /= 2, tensor.dtype.lanes = 2;
%% endif
{{ releases_once() }}
%% endmacro

%% macro no_early_release()
%% if options.holder == "re-export"
    char *expected = elements(&tensor);
{{ lend(poisons=true) }}
{{ adopt() }}
{{ export_as(way_out) }}
    dlconform_release(array);
    if (exported) expect_tensor(&exported->dl_tensor, expected, &tensor);
{{ release_as(way_out) }}
    free(expected);
%% else
{{ reads(poisons=true) }}
%% endif
%% endmacro

%% macro null_deleter()
{{ reads(deleter=false) }}
%% endmacro

%% macro major_version()
    /* Only the fields up to `flags` are the same in every version. To touch another faults. */
    DLManagedTensorVersioned *lent = (DLManagedTensorVersioned *)guarded(32);
    static Loan loan;
    loan.releases = 0;
    lent->version.major = {{ options.version[0] }}, lent->version.minor = {{ options.version[1] }};
    lent->manager_ctx = &loan, lent->deleter = count_release;
    void *array = dlconform_adopt(lent);
    expect("is accepted", array && array != (void *)-1, 0);
    if (array || loan.releases) expect("calls of the deleter", loan.releases, 1);
%% endmacro

%% macro minor_version()
{{ reads(version=(1, 99)) }}
%% endmacro

%% macro unknown_device()
    tensor.device.device_type = {{ options["device type"] }};
    tensor.data = guarded(256) + 256; /* The host cannot touch such memory. */
%% if borrows
{{ read_with("dlconform_borrow(&tensor, actual)") }}
    expect("is read as host memory", !refused, 0);
%% else
{{ lend() }}
{{ adopt() }}
%% if reader == "dlconform_read"
{{ read_with("dlconform_read(array, actual)") }}
    expect("is read as host memory", !refused, 0);
%% elif reader
{{ export_as(reader) }}
    if (exported) expect("is on the CPU", exported->dl_tensor.device.device_type == 1, 0);
{{ release_as(reader) }}
%% endif
    dlconform_release(array);
%% endif
%% endmacro

%% macro read_only()
{{ reads(flags=1) }}
%% endmacro

%% macro protected_pages()
    char *pages = memory + {{ mapped }} - whole_pages({{ mapped }});
    mprotect(pages, whole_pages({{ mapped }}), PROT_READ);
{{ reads(flags=1) }}
    mprotect(pages, whole_pages({{ mapped }}), PROT_READ | PROT_WRITE);
%% endmacro

%% macro keeps_read_only()
%% set hook = options["route, legacy"][0]
{{ lend(flags=1) }}
{{ adopt() }}
{{ export_as(hook) }}
    if (exported) {
        char *first = (char *)exported->dl_tensor.data + exported->dl_tensor.byte_offset;
        int shared = first >= memory && first < memory + {{ mapped }};
%% if hook.endswith("_legacy")
        expect("shares read-only memory, and has no flag to say so", shared, 0);
%% else
        if (shared) expect("the read-only flag", exported->flags & 1, 1);
%% endif
    }
{{ release_as(hook) }}
    dlconform_release(array);
%% endmacro

{# Exports. #}
%% macro exported()
{{ new_export() }}
{{ caller() }}
{{ release_as(way_out) }}
{{ release_source() }}
%% endmacro

%% macro exports_values()
%% call exported()
%% if kind == "source-changed"
    const char *expected = memory;
    {
{{ expect_array() | indent(4, first=true) }}
    }
%% else
    expect_tensor(&exported->dl_tensor, memory, &tensor);
%% endif
%% endcall
%% endmacro

%% macro strides_present()
%% call exported()
    if (exported->version.major > 1 || exported->version.minor >= 2) {
        expect("has strides", exported->dl_tensor.strides != NULL, 1);
    }
%% endcall
%% endmacro

%% macro empty_null()
%% call exported()
    expect("has a data pointer", exported->dl_tensor.data != NULL, 0);
%% endcall
%% endmacro

%% macro well_formed()
%% call exported()
%% if not out
    expect("the major version is 1 or later", exported->version.major >= 1, 1);
%% endif
    expect("device_type", exported->dl_tensor.device.device_type, 1);
    expect("device_id", exported->dl_tensor.device.device_id, 0);
    expect("has a shape", exported->dl_tensor.shape || !tensor.ndim, 1);
    expect_shape(&exported->dl_tensor, &tensor);
    expect("has data", exported->dl_tensor.data != NULL, 1);
%% endcall
%% endmacro

%% macro outlives_source()
{{ with_churn() }}
{{ new_export() }}
    dlconform_release(array);
    churn(&tensor, others);
    expect_tensor(&exported->dl_tensor, memory, &tensor);
{{ release_as(way_out) }}
{{ end_churn() }}
%% endmacro

%% macro source_usable()
{{ with_churn() }}
    void *array = create(&tensor);
    if (!array) return; /* A refusal is allowed. */
    release_export{{ out }}({{ way_out }}(array));
    churn(&tensor, others);
    const char *expected = memory;
{{ expect_array() }}
    dlconform_release(array);
{{ end_churn() }}
%% endmacro

%% macro independent_exports()
%% set order = options.order
{{ with_churn(2) }}
    void *array = create(&tensor);
    if (!array) return; /* A refusal is allowed. */
    {{ managed(out) }} *exported[3];
    for (int i = 0; i < 3; i++) if (!(exported[i] = {{ way_out }}(array))) return;
    dlconform_release(array);
%% for at in (0, 1)
    release_export{{ out }}(exported[{{ order[at] }}]);
    churn(&tensor, others + {{ 2 * at }});
    expect_tensor(&exported[{{ order[at + 1] }}]->dl_tensor, memory, &tensor);
%% endfor
    release_export{{ out }}(exported[{{ order[2] }}]);
{{ end_churn(2) }}
%% endmacro

%% macro leaks()
%% if used < 1000
    expect_no_leak({{ name }}_cycle, &tensor, 1000, 20);
%% else
    expect_no_leak({{ name }}_cycle, &tensor, 8, {{ used // 2 }});
%% endif
%% endmacro

%% macro foreign_thread()
{{ new_export() }}
{{ release_source() }}
    pthread_t thread;
    if (pthread_create(&thread, NULL, {{ name }}_release, exported)) exit(2);
    pthread_join(thread, NULL);
%% endmacro

%% set checks = {"exports": exports_values, "exports_leak": leaks, "exchanges_leak": leaks,
    "reads": reads, "reads_large": reads_large, "unknown_dtype": unknown_dtype,
    "releases_once": releases_once, "releases_on_refusal": releases_on_refusal,
    "no_early_release": no_early_release, "null_deleter": null_deleter,
    "major_version": major_version, "minor_version": minor_version,
    "unknown_device": unknown_device, "read_only": read_only, "protected_pages": protected_pages,
    "keeps_read_only": keeps_read_only, "strides_present": strides_present,
    "empty_null": empty_null, "well_formed": well_formed, "outlives_source": outlives_source,
    "source_usable": source_usable, "independent_exports": independent_exports,
    "foreign_thread": foreign_thread}

%% if macro.endswith("_leak")
static void {{ name }}_cycle(const DLTensor *values)
{
    DLTensor tensor = *values;
{{ new_export() }}
{{ release_source() }}
%% if macro == "exchanges_leak"
    void *imported = adopt{{ into }}(exported);
    if (imported) dlconform_release(imported);
%% else
{{ release_as(way_out) }}
%% endif
}
%% elif macro == "foreign_thread"
static void *{{ name }}_release(void *exported)
{
{{ release_as(way_out) }}
    return NULL;
}
%% endif
static void {{ name }}(void)
{
%% if macro != "major_version"
%% if repeated
    static char *memory;
    if (!memory) memory = guarded({{ mapped }});
%% else
    char *memory = guarded({{ mapped }});
%% endif
%% if used
    static const {{ c_type }} values[] = {{ listed(values) }};
%% if sparse
    memcpy(memory + {{ used }} - sizeof values, values, sizeof values); /* The rest stays untouched. */
%% else
    fill(memory, {{ used }}, values, sizeof values);
%% endif
%% endif
%% for pointer, items in (("shape", tensor.shape), ("strides", tensor.steps)) if pointer not in tensor.null
    static int64_t {{ pointer }}[] = {{ listed(items) }};
%% endfor
    DLTensor tensor = {
        .data = memory{{ " + %d" % data_at if data_at }},
        .device = {1, 0},
        .ndim = {{ tensor.shape | length }},
        .dtype = {{ listed(tensor.type.triple) }}, /* {{ tensor.dtype }} */
%% for pointer in ("shape", "strides")
        .{{ pointer }} = {{ "NULL" if pointer in tensor.null else pointer }},
%% endfor
        .byte_offset = {{ tensor.byte_offset }},
    };
%% if "data" in tensor.null
    tensor.data = NULL;
%% endif
%% endif
{{ checks[macro]() }}
}

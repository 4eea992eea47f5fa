/* `mqrt.native.simdjson`: the functions of lualib/json/library.h.
 *
 * Only simdjson's first stage runs, as under its On-Demand API. The second stage would convert
 * every string and number, forget where each was in the text, and refuse some JSON that scripts
 * read. */
#include <charconv>
#include <clocale>
#include <simdjson.h>

extern "C" {
#include "base/base.h"
#include "lualib/json/library.h"

MQRT_EXPORT int luaopen_mqrt_native_simdjson(lua_State *L);
}

namespace
{

/* A thread keeps its buffers for the next text, unless they are large and that text is small. */
constexpr size_t MIN_CAPACITY = 4 << 10, KEPT_CAPACITY = 256 << 10;

class Scanner
{
  public:
    const mqrt_json_tokens *scan(const char *text, size_t size)
    {
        tokens.text = nullptr;
        if (size >= capacity || (capacity > KEPT_CAPACITY && size < capacity / 16))
            allocate(std::max(size + size / 4, MIN_CAPACITY));
        memcpy(padded.get(), text, size);
        if (parser->stage1(padded.get(), size, simdjson::stage1_mode::regular))
            return nullptr;
        uint32_t *starts = parser->structural_indexes.get();
        starts[parser->n_structural_indexes] = static_cast<uint32_t>(size);
        tokens = {text, starts, parser->n_structural_indexes};
        return &tokens;
    }

  private:
    void allocate(size_t bytes)
    {
        /* This chooses the vector instructions that the processor has. */
        const simdjson::implementation *best = simdjson::get_active_implementation();
        padded.reset(new (std::nothrow) uint8_t[bytes + simdjson::SIMDJSON_PADDING]);
        if (!padded || best->create_dom_parser_implementation(bytes, 1, parser))
            mqrt_out_of_memory();
        capacity = bytes;
    }

    std::unique_ptr<simdjson::internal::dom_parser_implementation> parser;
    std::unique_ptr<uint8_t[]> padded;
    size_t capacity = 0;
    mqrt_json_tokens tokens = {};
};

const mqrt_json_tokens *find_tokens(const char *text, size_t size)
{
    thread_local Scanner scanner;
    return scanner.scan(text, size);
}

double read_float(const char *text, size_t size)
{
    double value = 0;
    if (std::from_chars(text, text + size, value).ec == std::errc())
        return value;
    /* from_chars does not say whether the number was too large or too small. */
    static locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
    return strtod_l(text, nullptr, plain);
}

size_t write_float(double value, char *to)
{
    char *limit = to + MQRT_JSON_FLOAT_MAX_BYTES;
    return static_cast<size_t>(std::to_chars(to, limit, value, std::chars_format::scientific).ptr -
                               to);
}

} // namespace

int luaopen_mqrt_native_simdjson(lua_State *L)
{
    static mqrt_json_library library = {find_tokens, read_float, write_float};
    lua_createtable(L, 0, 1);
    lua_pushlightuserdata(L, &library);
    lua_setfield(L, -2, "library");
    return 1;
}

/* `mqrt.hash`, `mqrt.hmac` and the signatures of ACL: a module of its own, since it loads OpenSSL.
 */
#include "lualib/arguments.h"
#include "remoting/wire/frame.h"

#include <lauxlib.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

MQRT_EXPORT int luaopen_mqrt_native_digest(lua_State *L);

static int push_hex(lua_State *L, const unsigned char *digest, size_t size)
{
    static const char digits[] = "0123456789abcdef";
    char hex[2 * EVP_MAX_MD_SIZE];
    for (size_t i = 0; i < size; i++) {
        hex[2 * i] = digits[digest[i] >> 4];
        hex[2 * i + 1] = digits[digest[i] & 0xF];
    }
    lua_pushlstring(L, hex, 2 * size);
    return 1;
}

static int refuse_algorithm(lua_State *L, const char *algorithm)
{
    /* The error queue is the thread's, and a script's own TLS library would read it next. */
    ERR_clear_error();
    return luaL_error(L, "unknown hash algorithm '%s' (try md5, sha1, sha256, sha512 or sha3-256)",
                      algorithm);
}

static int hash(lua_State *L)
{
    mqrt_refuse_extra(L, 2, "mqrt.hash(algorithm, data)");
    const char *algorithm = luaL_checkstring(L, 1);
    size_t data_size;
    const char *data = luaL_checklstring(L, 2, &data_size);

    unsigned char digest[EVP_MAX_MD_SIZE];
    size_t size = 0;
    if (!EVP_Q_digest(NULL, algorithm, NULL, data, data_size, digest, &size) || size == 0)
        return refuse_algorithm(L, algorithm);
    return push_hex(L, digest, size);
}

static int hmac(lua_State *L)
{
    mqrt_refuse_extra(L, 3, "mqrt.hmac(algorithm, key, data)");
    const char *algorithm = luaL_checkstring(L, 1);
    size_t key_size, data_size;
    const char *key = luaL_checklstring(L, 2, &key_size);
    const char *data = luaL_checklstring(L, 3, &data_size);

    unsigned char digest[EVP_MAX_MD_SIZE];
    size_t size = 0;
    if (!EVP_Q_mac(NULL, "HMAC", NULL, algorithm, NULL, key, key_size, (const unsigned char *)data,
                   data_size, digest, sizeof digest, &size) ||
        size == 0)
        return refuse_algorithm(L, algorithm);
    return push_hex(L, digest, size);
}

static void sign(const char *secret, mqrt_str content, char signature[MQRT_SIGNATURE_BYTES])
{
    unsigned char digest[SHA_DIGEST_LENGTH];
    MQRT_CHECK(HMAC(EVP_sha1(), secret, (int)strlen(secret), (const unsigned char *)content.at,
                    content.size, digest, NULL));
    EVP_EncodeBlock((unsigned char *)signature, digest, sizeof digest);
}

int luaopen_mqrt_native_digest(lua_State *L)
{
    static const mqrt_signer signer = {sign};
    static const luaL_Reg functions[] = {{"hash", hash}, {"hmac", hmac}, {NULL, NULL}};
    luaL_newlib(L, functions);
    lua_pushlightuserdata(L, (void *)&signer);
    lua_setfield(L, -2, "signer");
    return 1;
}

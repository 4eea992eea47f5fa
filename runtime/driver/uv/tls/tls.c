/* OpenSSL keeps its errors in a queue for each thread, and reports a call wrongly if that is not
 * empty beforehand; so whatever fails here empties it. */
#include "driver/uv/net/tls.h"

#include <lua.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <uv.h>

MQRT_EXPORT int luaopen_mqrt_native_tls(lua_State *L);

enum { INPUT_BYTES = 128 << 10 };

struct mqrt_tls_context {
    SSL_CTX *ssl;
    mqrt_tls_options options; /* Its strings are copies. */
    uint64_t stamp;           /* Of the files, when they were read. */
};

struct mqrt_tls {
    SSL *ssl;
    BIO *input; /* The far end of a pair, whose buffer the socket is read into. */
    char *error;
};

/* The first error is the cause; the later ones only say who passed it on. */
static const char *take_reason(void)
{
    unsigned long code = ERR_get_error();
    ERR_clear_error();
    if (ERR_SYSTEM_ERROR(code))
        return uv_strerror(uv_translate_sys_error(ERR_GET_REASON(code)));
    const char *reason = ERR_reason_error_string(code);
    return reason ? reason : "unknown error";
}

/* Without this OpenSSL would ask at the terminal. */
static int refuse_password(char *into, int size, int writing, void *data)
{
    (void)into, (void)size, (void)writing, (void)data;
    return -1;
}

static char *load_authorities(SSL_CTX *ssl, const mqrt_tls_options *options)
{
    if (options->insecure)
        return NULL;
    SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER, NULL);
    /* Any trusted certificate ends a chain, as in Java. OpenSSL would insist on a root. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(ssl), X509_V_FLAG_PARTIAL_CHAIN);
    if (!options->ca_file)
        SSL_CTX_set_default_verify_paths(ssl);
    else if (!SSL_CTX_load_verify_file(ssl, options->ca_file))
        return mqrt_format("cannot use %s as the TLS CA file: %s", options->ca_file, take_reason());
    return NULL;
}

static char *load_identity(SSL_CTX *ssl, const mqrt_tls_options *options)
{
    const char *cert = options->cert_file;
    const char *key = options->key_file ? options->key_file : cert;
    if (!cert)
        return key ? mqrt_format("the TLS key %s needs a certificate too", key) : NULL;
    SSL_CTX_set_default_passwd_cb(ssl, refuse_password);
    if (!SSL_CTX_use_certificate_chain_file(ssl, cert))
        return mqrt_format("cannot use %s as the TLS certificate: %s", cert, take_reason());
    if (!SSL_CTX_use_PrivateKey_file(ssl, key, SSL_FILETYPE_PEM) || !SSL_CTX_check_private_key(ssl))
        return mqrt_format("cannot use %s as the TLS key (it must be PEM, have no password, and "
                           "belong to %s): %s",
                           key, cert, take_reason());
    return NULL;
}

static SSL_CTX *read_files(const mqrt_tls_options *options, char **error)
{
    SSL_CTX *ssl = SSL_CTX_new(TLS_client_method());
    if (!ssl) {
        *error = mqrt_format("cannot start TLS: %s", take_reason());
        return NULL;
    }
    SSL_CTX_set_min_proto_version(ssl, TLS1_2_VERSION);
    /* A renegotiation could make a write wait for a read. */
    SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION);
    if ((*error = load_authorities(ssl, options)) || (*error = load_identity(ssl, options))) {
        SSL_CTX_free(ssl);
        return NULL;
    }
    ERR_clear_error();
    return ssl;
}

/* A number that changes when one of the files does. */
static uint64_t stamp_files(const mqrt_tls_options *options)
{
    const char *paths[] = {options->ca_file ? options->ca_file : getenv("SSL_CERT_FILE"),
                           options->cert_file, options->key_file};
    int64_t facts[MQRT_COUNT(paths)][3] = {0};
    for (size_t i = 0; i < MQRT_COUNT(paths); i++) {
        struct stat file;
        if (!paths[i] || stat(paths[i], &file) != 0)
            continue;
        facts[i][0] = (int64_t)file.st_ino;
        facts[i][1] = file.st_size;
        facts[i][2] = (int64_t)file.st_ctim.tv_sec * 1000000000 + file.st_ctim.tv_nsec;
    }
    return mqrt_str_hash((mqrt_str){(const char *)facts, sizeof facts});
}

static char *copy(const char *text)
{
    return text ? mqrt_strdup(text) : NULL;
}

static mqrt_tls_context *context_new(const mqrt_tls_options *options, char **error)
{
    uint64_t stamp = stamp_files(options);
    SSL_CTX *ssl = read_files(options, error);
    if (!ssl)
        return NULL;
    mqrt_tls_context *context = MQRT_NEW(mqrt_tls_context);
    *context = (mqrt_tls_context){.ssl = ssl, .options = *options, .stamp = stamp};
    context->options.ca_file = copy(options->ca_file);
    context->options.cert_file = copy(options->cert_file);
    context->options.key_file = copy(options->key_file);
    context->options.server_name = copy(options->server_name);
    return context;
}

static void context_free(mqrt_tls_context *context)
{
    SSL_CTX_free(context->ssl);
    free((void *)context->options.ca_file);
    free((void *)context->options.cert_file);
    free((void *)context->options.key_file);
    free((void *)context->options.server_name);
    free(context);
}

/* Files that cannot be used, as halfway through a renewal, leave the earlier ones in force. */
static void follow_files(mqrt_tls_context *context)
{
    uint64_t stamp = stamp_files(&context->options);
    char *error = NULL;
    SSL_CTX *ssl = stamp == context->stamp ? NULL : read_files(&context->options, &error);
    free(error);
    if (!ssl)
        return;
    SSL_CTX_free(context->ssl); /* Open sessions hold references of their own. */
    context->ssl = ssl;
    context->stamp = stamp;
}

static bool expect_host(SSL *ssl, const char *host)
{
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host))
        return true; /* An address may not be sent as a server name. */
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set1_host(ssl, host) && SSL_set_tlsext_host_name(ssl, host);
}

static mqrt_tls *session_new(mqrt_tls_context *context, const char *host)
{
    follow_files(context);
    mqrt_tls *tls = MQRT_NEW(mqrt_tls);
    tls->ssl = SSL_new(context->ssl);
    BIO *inner = NULL, *output = BIO_new(BIO_s_mem());
    MQRT_CHECK(tls->ssl && output && BIO_new_bio_pair(&inner, 1, &tls->input, INPUT_BYTES));
    SSL_set_bio(tls->ssl, inner, output);
    SSL_set_connect_state(tls->ssl);
    if (context->options.server_name)
        host = context->options.server_name;
    if (!expect_host(tls->ssl, host))
        tls->error = mqrt_format("TLS: cannot verify the name %s: %s", host, take_reason());
    return tls;
}

static void session_free(mqrt_tls *tls)
{
    SSL_free(tls->ssl);
    BIO_free(tls->input);
    free(tls->error);
    free(tls);
}

static char *session_space(mqrt_tls *tls, size_t *bytes)
{
    char *space = NULL;
    int room = BIO_nwrite0(tls->input, &space);
    *bytes = (size_t)MQRT_MAX(room, 0);
    return space;
}

static void session_filled(mqrt_tls *tls, size_t bytes)
{
    char *space;
    BIO_nwrite(tls->input, &space, (int)bytes);
}

static const char *advice(long verdict)
{
    switch (verdict) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return " (it must name the host dialled, or the TLS server name if one is set)";
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
        return " (give its authority as the CA file)";
    default:
        return "";
    }
}

/* Checks a call that did not succeed, which may only be waiting for bytes. The thread's errors
 * must have been cleared before it: a worker's may have some from a script's own use of OpenSSL. */
static void check_result(mqrt_tls *tls, int result)
{
    int kind = SSL_get_error(tls->ssl, result);
    if (kind == SSL_ERROR_WANT_READ)
        return;
    long verdict = SSL_get_verify_result(tls->ssl);
    if (kind == SSL_ERROR_ZERO_RETURN)
        tls->error = mqrt_strdup("closed by the peer");
    else if (verdict != X509_V_OK && SSL_get_verify_mode(tls->ssl) != SSL_VERIFY_NONE)
        tls->error = mqrt_format("TLS: its certificate was refused: %s%s",
                                 X509_verify_cert_error_string(verdict), advice(verdict));
    else
        tls->error = mqrt_format("TLS: %s", take_reason());
    ERR_clear_error();
}

static bool session_handshake(mqrt_tls *tls)
{
    if (tls->error)
        return false;
    ERR_clear_error();
    int result = SSL_do_handshake(tls->ssl);
    if (result != 1)
        check_result(tls, result);
    return result == 1;
}

static size_t session_read(mqrt_tls *tls, char *into, size_t bytes)
{
    size_t got = 0;
    ERR_clear_error();
    if (!tls->error && !SSL_read_ex(tls->ssl, into, bytes, &got))
        check_result(tls, 0);
    return got;
}

static void session_write(mqrt_tls *tls, mqrt_str plain)
{
    size_t written; /* All of it: the output grows as needed. */
    ERR_clear_error();
    if (!tls->error && plain.size && !SSL_write_ex(tls->ssl, plain.at, plain.size, &written))
        check_result(tls, 0);
}

static void session_output(mqrt_tls *tls, mqrt_buf *out)
{
    BIO *output = SSL_get_wbio(tls->ssl);
    size_t waiting = BIO_ctrl_pending(output), got = 0;
    if (waiting && BIO_read_ex(output, mqrt_buf_reserve(out, waiting), waiting, &got))
        out->size += got;
}

static const char *session_error(const mqrt_tls *tls)
{
    return tls->error;
}

int luaopen_mqrt_native_tls(lua_State *L)
{
    static const mqrt_tls_library library = {
        .context_new = context_new,
        .context_free = context_free,
        .session_new = session_new,
        .session_free = session_free,
        .space = session_space,
        .filled = session_filled,
        .handshake = session_handshake,
        .read = session_read,
        .write = session_write,
        .output = session_output,
        .error = session_error,
    };
    lua_createtable(L, 0, 1);
    lua_pushlightuserdata(L, (void *)&library);
    lua_setfield(L, -2, "library");
    return 1;
}

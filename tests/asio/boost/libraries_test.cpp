// Libraries that know nothing of rdmio, on Boost.Asio.

#include <boost/asio/read.hpp>
#include <boost/asio/ssl/host_name_verification.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "asio/asio_case.hpp"

namespace rdmio::test {
namespace {

namespace http = boost::beast::http;
namespace ssl = boost::asio::ssl;

static_assert(boost::beast::is_async_stream<asio_stream>::value);

using beast = asio_case;
INSTANTIATE_ON_ASIO_ENDPOINTS(beast);

TEST_P(beast, serves_requests_until_the_client_leaves) {
  open();
  boost::beast::flat_buffer server_input, client_input;
  http::request<http::string_body> seen;
  http::response<http::string_body> answer;
  completion server_read, server_wrote;
  server_wrote.then = [&] {
    seen = {};
    http::async_read(server_, server_input, seen, server_read.take());
  };
  server_read.then = [&] {
    if (!server_read.succeeded()) return;
    answer = {http::status::ok, 11, std::string(seen.target()) + seen.body()};
    answer.chunked(true);
    http::async_write(server_, answer, server_wrote.take());
  };
  server_wrote.then();

  for (const std::size_t size : {0, 10, 300'000}) {
    http::request<http::string_body> request(http::verb::post, "/echo", 11, pattern(size));
    request.prepare_payload();
    http::response<http::string_body> response;
    completion wrote, read;
    wrote.then = [&] { http::async_read(client_, client_input, response, read.take()); };
    http::async_write(client_, request, wrote.take());
    run_until(read);
    ASSERT_TRUE(wrote.succeeded() && read.succeeded());
    EXPECT_EQ(response.result_int(), 200);
    EXPECT_TRUE(response.body() == "/echo" + pattern(size));
  }
  client_.close();
  run();
  EXPECT_EQ(server_read.code, error_code(http::error::end_of_stream));
}

/// A new key, and a certificate for it that it has signed itself.
class identity {
 public:
  explicit identity(const char* name) {
    X509* const made = certificate_.get();
    X509_gmtime_adj(X509_getm_notBefore(made), -3600);
    X509_gmtime_adj(X509_getm_notAfter(made), 3600);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>(name), -1, -1, 0);
    X509_set_issuer_name(made, X509_get_subject_name(made));
    X509_set_pubkey(made, key_.get());
    EXPECT_GT(X509_sign(made, key_.get(), EVP_sha256()), 0);
  }

  /// Shows this identity, and demands `trusted` of the peer.
  ssl::context context(const identity& trusted) const {
    ssl::context made(ssl::context::tlsv13);
    SSL_CTX* const native = made.native_handle();
    EXPECT_EQ(SSL_CTX_use_certificate(native, certificate_.get()), 1);
    EXPECT_EQ(SSL_CTX_use_PrivateKey(native, key_.get()), 1);
    EXPECT_EQ(X509_STORE_add_cert(SSL_CTX_get_cert_store(native), trusted.certificate_.get()), 1);
    made.set_verify_mode(ssl::verify_peer | ssl::verify_fail_if_no_peer_cert);
    return made;
  }

 private:
  std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key_{
      EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free};
  std::unique_ptr<X509, decltype(&X509_free)> certificate_{X509_new(), X509_free};
};

class tls : public asio_case {
 protected:
  void shake_hands(const identity& shown_by_client) {
    open();
    ssl::context for_client = shown_by_client.context(server_identity_);
    ssl::context for_server = server_identity_.context(client_identity_);
    secure_client_.emplace(std::move(client_), for_client);
    secure_server_.emplace(std::move(server_), for_server);
    secure_client_->set_verify_callback(ssl::host_name_verification("server"));
    secure_client_->async_handshake(ssl::stream_base::client, client_done_.take());
    secure_server_->async_handshake(ssl::stream_base::server, server_done_.take());
    run();
  }

  identity client_identity_{"client"};
  identity server_identity_{"server"};
  std::optional<ssl::stream<asio_stream>> secure_client_, secure_server_;
  completion client_done_, server_done_;
};

INSTANTIATE_ON_ASIO_ENDPOINTS(tls);

TEST_P(tls, both_ends_prove_themselves_talk_at_once_and_shut_down) {
  shake_hands(client_identity_);
  ASSERT_TRUE(client_done_.succeeded() && server_done_.succeeded());
  EXPECT_NE(SSL_get0_peer_certificate(secure_server_->native_handle()), nullptr);

  const std::string up = pattern(200'000, 1), down = pattern(200'000, 2);
  std::string got_up(up.size(), 0), got_down(down.size(), 0);
  completion client_wrote, server_wrote;
  net::async_read(*secure_client_, net::buffer(got_down), client_done_.take());
  net::async_read(*secure_server_, net::buffer(got_up), server_done_.take());
  net::async_write(*secure_client_, net::buffer(up), client_wrote.take());
  net::async_write(*secure_server_, net::buffer(down), server_wrote.take());
  run();
  EXPECT_TRUE(got_up == up && got_down == down);

  secure_client_->async_shutdown(client_done_.take());
  secure_server_->async_shutdown(server_done_.take());
  run();
  EXPECT_TRUE(client_done_.succeeded() && server_done_.succeeded());
}

TEST_P(tls, a_stranger_is_turned_away) {
  shake_hands(identity("stranger"));
  EXPECT_TRUE(server_done_.code.value().message().contains("certificate verify failed"));
}

TEST_P(tls, an_end_without_a_shutdown_is_a_truncation) {
  shake_hands(client_identity_);
  secure_client_.reset();
  std::string got(1, 0);
  net::async_read(*secure_server_, net::buffer(got), server_done_.take());
  run();
  EXPECT_EQ(server_done_.code, error_code(ssl::error::stream_truncated));
}

}  // namespace
}  // namespace rdmio::test

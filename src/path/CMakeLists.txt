target_sources(rdmio PRIVATE
  path.cpp schemes.cpp tls/alpn.cpp tls/certificate_names.cpp tls/credential_set.cpp
  tls/credentials.cpp tls/handshake_pacer.cpp tls/record_writer.cpp tls/tls_context.cpp
  tls/tls_failures.cpp tls/tls_link.cpp tls/tls_link_lifetime.cpp tls/tls_session.cpp)

# Global, for the command and the tests.
find_package(OpenSSL 3.0 REQUIRED GLOBAL)
target_link_libraries(rdmio PRIVATE OpenSSL::SSL OpenSSL::Crypto)
if(TARGET rdmio_internals)
  target_link_libraries(rdmio_internals PUBLIC OpenSSL::SSL OpenSSL::Crypto)
endif()

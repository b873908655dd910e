//! Which addresses the web tools may reach: public ones, and those that the operator lists.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use url::Url;

use crate::config::Exemption;

/// What proxies in fake-IP mode answer for every name.
const FAKE_IP: &str = "198.18.0.0/15";
const NOT_PUBLIC: [&str; 19] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    // Azure's host agent, the one metadata service with a public address.
    "168.63.129.16/32",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    FAKE_IP,
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    // Teredo and 6to4 wrap any IPv4 address.
    "2001::/23",
    "2002::/16",
    "2001:db8::/32",
    "3fff::/20",
];

#[derive(Clone)]
pub struct AddressRule {
    pub exemptions: Vec<Exemption>,
    pub fake_ip: bool,
}

impl AddressRule {
    /// Then it does not matter where the name leads.
    pub fn lists(&self, url: &Url) -> bool {
        self.exemptions.iter().any(|exemption| {
            matches!(exemption, Exemption::Host { host, port }
                if url.host_str() == Some(host) && port.is_none_or(|port| url.port_or_known_default() == Some(port)))
        })
    }

    pub fn admits(&self, address: IpAddr) -> bool {
        let address = unwrapped(address);
        let is_public = (address.is_ipv4() || within("2000::/3", address))
            && !NOT_PUBLIC.iter().any(|range| within(range, address));
        is_public || self.exemptions.iter().any(|exemption| matches!(exemption, Exemption::Range(range) if range.contains(&address)))
    }

    /// For an address that a name resolves to.
    pub fn admits_answer(&self, address: IpAddr) -> bool {
        self.admits(address) || (self.fake_ip && within(FAKE_IP, address))
    }
}

fn within(range: &str, address: IpAddr) -> bool {
    range.parse::<IpNet>().is_ok_and(|range| range.contains(&address))
}

/// The IPv4 address that a mapped or NAT64 address stands for.
fn unwrapped(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(wrapped) if within("64:ff9b::/96", address) => {
            Ipv4Addr::from_bits(wrapped.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(allow: &[&str], fake_ip: bool) -> AddressRule {
        AddressRule {
            exemptions: allow.iter().map(|entry| entry.to_string().try_into().unwrap()).collect(),
            fake_ip,
        }
    }

    #[test]
    fn only_public_addresses_are_admitted() {
        assert!(NOT_PUBLIC.iter().all(|range| range.parse::<IpNet>().is_ok()));
        let private = "0.0.0.0 10.1.2.3 100.100.100.200 127.9.9.9 169.254.169.254 172.31.255.255 192.168.0.1 198.19.0.1 \
            255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 ff02::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::10.0.0.1 2002:7f00:1::";
        let public = "1.1.1.1 100.128.0.1 172.32.0.1 198.20.0.1 2606:4700::1111 ::ffff:1.1.1.1 64:ff9b::1.1.1.1";
        for (addresses, expected) in [(private, false), (public, true)] {
            for address in addresses.split(' ') {
                assert_eq!(
                    rule(&[], false).admits_answer(address.parse().unwrap()),
                    expected,
                    "{address}"
                );
            }
        }
    }

    #[test]
    fn fake_ip_admits_only_that_range_and_only_as_the_answer_for_a_name() {
        let (rule, fake) = (rule(&[], true), "198.18.0.7".parse().unwrap());
        assert!(rule.admits_answer(fake) && !rule.admits(fake));
        assert!(!rule.admits_answer("192.168.0.1".parse().unwrap()));
    }

    #[test]
    fn an_exemption_opens_what_it_names_and_no_more() {
        let rule = rule(&["10.1.0.0/16", "Wiki.Corp", "ci.corp:80"], false);
        assert!(
            rule.admits("10.1.2.3".parse().unwrap()) && !rule.admits("10.2.0.1".parse().unwrap())
        );
        let urls = [
            "https://wiki.corp:8443",
            "http://ci.corp",
            "https://ci.corp",
            "http://wiki.corp.example",
            "http://wiki.corp@other",
        ];
        assert_eq!(
            urls.map(|url| rule.lists(&url.parse().unwrap())),
            [true, true, false, false, false]
        );
    }
}

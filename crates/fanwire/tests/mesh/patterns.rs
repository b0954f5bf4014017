//! Patterns, and the events of topics that come and go.

use fanwire::{NodeEvent, TopicFilter};
use fanwire_testkit::isolated;

use crate::support::*;

#[test]
fn only_the_topics_of_a_pattern_travel() {
    isolated(|lab| {
        let [publisher, subscriber] = [(); 2].map(|()| node(&lab.host(), options()));
        let mut receiver = subscriber.receiver(TopicFilter::pattern("px.*.NYSE")).unwrap();
        for topic in ["px.IBM.LSE", "px.NYSE", "px.a.b.NYSE", "px.IBM.NYSE"] {
            publisher.register_pub(topic).unwrap();
            publisher.publish(topic, "1").unwrap();
        }
        assert_eq!(text(&mut receiver), "px.IBM.NYSE 1");
        assert_eq!(publisher.close().unwrap().transmitted, 1);
        assert_eq!(subscriber.info().unwrap().patterns, ["px.*.NYSE"]);
        assert!(
            subscriber
                .receiver(TopicFilter::pattern("px.I*"))
                .unwrap_err()
                .to_string()
                .contains("whole segment")
        );
    });
}

#[test]
fn a_monitor_tells_of_the_topics_that_come_and_go() {
    isolated(|lab| {
        let [other, watcher] = [(); 2].map(|()| node(&lab.host(), options()));
        other.register_pub("px.old").unwrap();
        eventually(|| !watcher.topics().unwrap().is_empty());
        let monitor = watcher.monitor_topics(TopicFilter::pattern("px.**")).unwrap();
        let next = || {
            event(&monitor, |event| match event {
                NodeEvent::TopicAdded { topic, publisher, .. } => {
                    Some((format!("+{topic}"), publisher))
                }
                NodeEvent::TopicRemoved { topic, publisher, .. } => {
                    Some((format!("-{topic}"), publisher))
                }
                other => panic!("{other}"),
            })
        };
        assert_eq!(next(), ("+px.old".into(), other.id()));
        watcher.register_pub("news").and(watcher.register_pub("px.own")).unwrap();
        assert_eq!(next(), ("+px.own".into(), watcher.id()));
        watcher.unregister_pub("px.own").unwrap();
        assert_eq!(next(), ("-px.own".into(), watcher.id()));
        other.close().unwrap();
        assert_eq!(next(), ("-px.old".into(), other.id()));
    });
}
